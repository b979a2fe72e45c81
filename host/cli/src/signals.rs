use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// From now on, SIGTERM and SIGINT cancel the token instead of ending the process.
pub(crate) fn shutdown_token() -> Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    cancel_on(SignalKind::terminate(), shutdown.clone())?;
    cancel_on(SignalKind::interrupt(), shutdown.clone())?;
    Ok(shutdown)
}

/// From now on, the signal cancels the token instead of ending the process.
pub(crate) fn cancel_on(kind: SignalKind, token: CancellationToken) -> Result<()> {
    let mut signal = signal(kind).context("cannot handle signals")?;
    tokio::spawn(async move {
        signal.recv().await;
        token.cancel();
    });
    Ok(())
}

/// From now on, SIGHUP does not end the process. The function that this returns says what it does instead, and is not
/// too late for one that came before.
pub(crate) fn catch_hangup<Act: Fn() + Send + 'static>() -> Result<impl FnOnce(Act)> {
    let mut hangups = signal(SignalKind::hangup()).context("cannot handle signals")?;
    Ok(move |act: Act| {
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                act();
            }
        });
    })
}
