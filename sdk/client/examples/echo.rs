//! Runs a few `echo` tasks on whatever it is offered, and exits with 0 if they all finish.
//!
//! Usage: `cargo run -p apportion-client --example echo -- [MASTER] [TASKS]`
//!
//! Without `MASTER` it goes by the environment, as the command line does, credentials included.

use std::collections::HashMap;
use std::error::Error;
use std::process::ExitCode;

use apportion_client::types::{Command, Resources, TaskState};
use apportion_client::{Connector, Event, Filter, Framework, Subscription, Task};

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let masters = args.next().map_or_else(Connector::from_env, |addresses| Connector::new(&addresses))?;
    let count: usize = args.next().map_or(Ok(5), |count| count.parse())?;
    let size: Resources = "cpus:0.1".parse()?;

    let mut framework = Framework::connect_with(masters, Subscription::new("echo").gpu_aware(true)).await?;
    let mut waiting = (0..count).map(|n| Task::new(format!("echo-{n}"), size.clone(), Command::new(["echo", "hi"])));
    let mut ended = HashMap::new();
    while ended.len() < count {
        match framework.next().await? {
            Event::Offers(offers) => {
                for offer in offers {
                    let fits = offer.resources.quantities().covers(&size.quantities());
                    match fits.then(|| waiting.next()).flatten() {
                        // With no filter, the rest of the offer comes straight back for the next task.
                        Some(task) => framework.accept([offer], [task], Filter::NONE).await?,
                        None => framework.decline([offer], Filter::default()).await?,
                    }
                }
            }
            Event::Update(update) => {
                println!("{} {}", update.task_id, update.state);
                if update.state.is_terminal() {
                    ended.insert(update.task_id, update.state);
                }
            }
            Event::Refused { call, message, .. } => return Err(format!("{call}: {message}").into()),
            _ => {}
        }
    }
    framework.teardown().await?;
    let all_finished = ended.values().all(|&state| state == TaskState::Finished);
    Ok(if all_finished { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
