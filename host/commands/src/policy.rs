//! `apportion policy`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use apportion_proto::v1::{self, policy_choice};
use apportion_registry::{is_reference, pull_component};
use apportion_terminal::{Settings, pair};
use apportion_types::{is_policy_file, parse_duration};
use apportion_views::{Changes, Policies, Shadow, Swapped, Tuned};
use clap::Subcommand;
use serde_json::{Value, json};
use tonic::{Code, Response};

use crate::master::{Group, Master};
use crate::output::note;
use crate::private_file;
use crate::report::{policies, shadow};

const KINDS: [&str; 3] = ["allocator", "placer", "reclaimer"];
/// More than any master takes.
const MAX_FILE_MIB: u32 = 1024;

pub(crate) type Policy = Group<Action>;

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Show the policies in force, with their call times, memory and faults
    #[command(after_help = "Examples:\n  apportion policy list --json | jq '.policies[] | {name, faults}'")]
    List,
    /// Put another policy in force, without a restart
    #[command(after_help = "Examples:
  apportion policy swap placer spread --set attribute=rack
  apportion policy swap allocator mine.wasm
  apportion policy swap placer oci://registry.example/team/cheapest:1.0")]
    Swap {
        /// The kind of policy
        #[arg(value_parser = KINDS)]
        kind: String,
        /// A shipped policy, a .wasm file or an oci:// reference to upload, or sha256:DIGITS for one that the master has
        #[arg(value_name = "NAME_OR_FILE")]
        source: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change settings of the policy in force, without a swap
    #[command(after_help = "Examples:
  apportion policy set allocator lend=true patience=5m
  apportion policy set allocator --reset lend")]
    Set {
        /// The kind of policy
        #[arg(value_parser = KINDS)]
        kind: String,
        /// The value is JSON if it can be, and text otherwise. Other settings keep their values
        #[arg(value_name = "KEY=VALUE", value_parser = pair, required_unless_present = "reset")]
        pairs: Vec<(String, String)>,
        /// Put a setting back to its default. May be repeated
        #[arg(long, value_name = "KEY")]
        reset: Vec<String>,
    },
    /// Go back to the policy that the present one replaced
    #[command(after_help = "Examples:\n  apportion policy rollback placer")]
    Rollback {
        /// The kind of policy
        #[arg(value_parser = KINDS)]
        kind: String,
    },
    /// Run a candidate beside the live policy without applying its answers, or see where they have differed
    #[command(after_help = "Examples:
  apportion policy shadow allocator fairshare      # start
  apportion policy shadow allocator                # the report so far
  apportion policy shadow allocator --stop
  apportion policy shadow placer mine.wasm --for 5m")]
    Shadow {
        /// The kind of policy
        #[arg(value_parser = KINDS)]
        kind: String,
        /// The candidate to start, named as for `swap`
        #[arg(value_name = "NAME_OR_FILE")]
        source: Option<String>,
        #[command(flatten)]
        settings: Settings,
        /// Wait this long, then stop the candidate and report
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, requires = "source")]
        duration: Option<Duration>,
        /// Stop the candidate and report
        #[arg(long, conflicts_with = "source")]
        stop: bool,
    },
    /// Show the latest changes of policy, and who made them
    #[command(after_help = "Examples:\n  apportion policy history")]
    History,
    /// Save the cluster as policies see it, for `plugin replay`
    #[command(after_help = "Examples:\n  apportion policy capture busy.capture")]
    Capture {
        /// The file to write. An earlier capture there is replaced
        file: PathBuf,
    },
}

impl Policy {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { action, options } = self;
        let master = options.connect().await?;
        let mut client = master.policy_client();
        match action {
            Action::List => options.print(&Policies::from(list(&master).await?), policies::list_text),
            Action::History => {
                let changes = master.answer(client.list_policy_changes(v1::ListPolicyChangesRequest {})).await?;
                options.print(&Changes::from(changes), policies::history_text)
            }
            Action::Swap { kind, source, settings } => {
                let request = v1::SwapPolicyRequest { choice: Some(choice(&kind, &source, settings)?) };
                let swapped = upload(&master, client.swap_policy(request)).await;
                options.print(&Swapped::from(swapped?), policies::swap_text)
            }
            Action::Set { kind, pairs, reset } => {
                let settings = Value::Object(Settings::from(pairs).read()?).to_string();
                let request = v1::SetPolicySettingsRequest { kind, settings, reset };
                let tuned = master.answer(client.set_policy_settings(request)).await?;
                options.print(&Tuned::from(tuned), policies::set_text)
            }
            Action::Capture { file } => {
                let size_bytes = capture(&master, &file).await?;
                let text = format!("Wrote {file:?} ({} KiB).", size_bytes.div_ceil(1024));
                options.print(&json!({"file": file.to_string_lossy(), "size_bytes": size_bytes}), |_| text)
            }
            Action::Rollback { kind } => {
                let swapped = master.answer(client.roll_back_policy(v1::RollBackPolicyRequest { kind })).await?;
                options.print(&Swapped::from(swapped), policies::swap_text)
            }
            Action::Shadow { kind, source: Some(source), settings, duration, .. } => {
                let request = v1::StartShadowRequest { choice: Some(choice(&kind, &source, settings)?) };
                let v1::StartShadowResponse { shadow, replaced } =
                    upload(&master, client.start_shadow(request)).await?;
                if let Some(replaced) = replaced {
                    note(format_args!("This ends an earlier shadow. {}", shadow::summary(&replaced.into())));
                }
                let started = Shadow::from(shadow.unwrap_or_default());
                let Some(duration) = duration else { return options.print(&started, shadow::started_text) };
                note(format_args!("Comparing for {}. Ctrl-C ends it sooner.", humantime::format_duration(duration)));
                let _ = tokio::time::timeout(duration, tokio::signal::ctrl_c()).await;
                options.print(&stop_shadow(&master, kind).await?, shadow::text)
            }
            Action::Shadow { kind, stop: true, .. } => options.print(&stop_shadow(&master, kind).await?, shadow::text),
            Action::Shadow { kind, .. } => {
                let mut shadows = list(&master).await?.shadows.into_iter();
                let shadow = shadows.find(|shadow| shadow.candidate.as_ref().is_some_and(|it| it.kind == kind));
                let hint =
                    || format!("no {kind} is in shadow; start one with `apportion policy shadow {kind} NAME_OR_FILE`");
                options.print(&Shadow::from(shadow.with_context(hint)?), shadow::text)
            }
        }
    }
}

async fn list(master: &Master) -> Result<v1::ListPoliciesResponse> {
    master.answer(master.policy_client().list_policies(v1::ListPoliciesRequest {})).await
}

/// Returns the size of the file.
async fn capture(master: &Master, file: &Path) -> Result<usize> {
    let mut chunks = master.answer(master.policy_client().capture_cluster(v1::CaptureClusterRequest {})).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.message().await.map_err(|status| master.error(&status))? {
        bytes.extend(chunk.data);
    }
    // Every capture starts with the same word.
    let magic = bytes.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    ensure!(private_file::is_replaceable(file, magic), "{file:?} exists and is not a capture; name another file");
    private_file::write(file, &bytes).with_context(|| format!("cannot write {file:?}"))?;
    Ok(bytes.len())
}

async fn stop_shadow(master: &Master, kind: String) -> Result<Shadow> {
    Ok(master.answer(master.policy_client().stop_shadow(v1::StopShadowRequest { kind })).await?.into())
}

async fn upload<T>(master: &Master, call: impl Future<Output = tonic::Result<Response<T>>>) -> Result<T> {
    call.await.map(Response::into_inner).map_err(|status| match status.code() {
        Code::OutOfRange => anyhow!("the file is larger than the master allows (sandbox.file_mib)"),
        _ => master.error(&status),
    })
}

fn choice(kind: &str, source: &str, settings: Settings) -> Result<v1::PolicyChoice> {
    let upload = |component| policy_choice::Source::Upload(policy_choice::Upload { name: source.into(), component });
    let source = if let Some(digits) = source.strip_prefix("sha256:") {
        policy_choice::Source::Digest(digits.to_owned())
    } else if is_reference(source) {
        upload(pull_component(source, MAX_FILE_MIB).with_context(|| format!("cannot pull {source:?}"))?)
    } else if is_policy_file(source) {
        upload(read(Path::new(source)).with_context(|| format!("cannot read {source:?}"))?)
    } else {
        policy_choice::Source::Shipped(source.to_owned())
    };
    let settings = Value::Object(settings.read()?).to_string();
    Ok(v1::PolicyChoice { kind: kind.to_owned(), source: Some(source), settings })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let file = path.metadata()?;
    ensure!(file.is_file(), "it is not a regular file");
    ensure!(file.len() <= u64::from(MAX_FILE_MIB) << 20, "it is far too large to be a policy");
    Ok(std::fs::read(path)?)
}
