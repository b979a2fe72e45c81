//! The scenario file, as `docs/simulation.md` describes it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use apportion_types::{Quantities, Resources, Role};
use apportion_typo::suggestion_in;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;
use serde_json::{Value, json};

use crate::text::numbered_lines;

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) name: String,
    pub(super) line: usize,
    pub(super) steps: Vec<Step>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Step {
    AddFramework {
        id: String,
        roles: Roles,
        #[serde(default)]
        suppressed: Vec<Role>,
    },
    AddAgent {
        id: String,
        resources: Resources,
        #[serde(default)]
        used: Vec<UsedTask>,
    },
    SetWeight {
        role: Role,
        weight: f64,
    },
    SetQuota {
        role: Role,
        guarantees: Quantities,
        limits: Quantities,
    },
    Allocate {
        expect: Vec<Offer>,
    },
    Keep {
        framework: String,
        role: Role,
        agent: String,
        task: String,
        resources: Resources,
    },
    Decline {
        framework: String,
        role: Role,
        agent: String,
        refuse_seconds: Seconds,
    },
    Finish(Finish),
    Suppress {
        framework: String,
        roles: Roles,
    },
    Revive {
        framework: String,
        roles: Roles,
    },
    RemoveAgent {
        id: String,
    },
    RemoveFramework {
        id: String,
    },
    Advance {
        seconds: Seconds,
    },
}

/// A task that is running when its agent arrives.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UsedTask {
    pub(super) task: String,
    pub(super) framework: String,
    pub(super) role: Role,
    pub(super) resources: Resources,
}

/// All but `task` is there for the reader, and is checked if it is given.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Finish {
    pub(super) task: String,
    pub(super) framework: Option<String>,
    pub(super) role: Option<Role>,
    pub(super) agent: Option<String>,
    pub(super) resources: Option<Resources>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Offer {
    pub(super) framework: String,
    pub(super) role: Role,
    pub(super) agent: String,
    pub(super) resources: Resources,
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {} on {}: {}", self.framework, self.role, self.agent, self.resources)
    }
}

/// At least one role, since to the core an empty list means all roles, or `*`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<Role>")]
pub(super) struct Roles(pub(super) Vec<Role>);

impl TryFrom<Vec<Role>> for Roles {
    type Error = &'static str;

    fn try_from(roles: Vec<Role>) -> Result<Self, Self::Error> {
        if roles.is_empty() { Err("at least one role is needed") } else { Ok(Self(roles)) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Seconds(pub(super) Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let cause = if seconds < 0.0 { "a time cannot be negative" } else { "this time is too long to count" };
        Duration::try_from_secs_f64(seconds).map(Self).map_err(|_| cause)
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Scenario>> {
    let scenarios: Vec<_> = numbered_lines(text).map(|(line, json)| scenario(line, json)).collect::<Result<_>>()?;
    ensure!(!scenarios.is_empty(), "the file has no scenarios");
    Ok(scenarios)
}

fn scenario(line: usize, json: &str) -> Result<Scenario> {
    /// The steps are read one by one afterwards, so that an error can name its step.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "an object with a name and steps")]
    struct Outline {
        name: String,
        #[serde(default, rename = "tags")]
        _tags: Vec<String>,
        steps: Vec<Value>,
    }

    ensure!(json.starts_with('{'), "line {line}: expected a scenario, which is a JSON object on one line");
    let outline: Outline = serde_json::from_str(json).map_err(|error| {
        // The parser has seen one line only, so its own idea of the place would mislead.
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        let hint = if error.classify() == Category::Eof { "; a scenario must be whole on one line" } else { "" };
        anyhow!("line {line}: {cause}{hint}{}", suggestion_in::<Outline>(serde_json::from_str(json).ok()))
    })?;
    let steps = (1..)
        .zip(outline.steps)
        .map(|(number, json)| step(json).with_context(|| format!("line {line}, step {number}")));
    Ok(Scenario { name: outline.name, line, steps: steps.collect::<Result<_>>()? })
}

/// Serde loses track of fields when the tag is among them, so `{"op": X, ...}` is read as `{X: {...}}`.
fn step(mut json: Value) -> Result<Step> {
    let Some(Value::String(op)) = json.as_object_mut().and_then(|fields| fields.remove("op")) else {
        bail!("a step must be an object with an `op`, such as \"allocate\"");
    };
    let step = json!({ op: json });
    serde_path_to_error::deserialize(&step).map_err(|error| {
        let suggestion = suggestion_in::<Step>(Deserialize::deserialize(&step).ok());
        match error.path().iter().next() {
            None => anyhow!(error.inner().to_string().replace("unknown variant", "unknown op") + &suggestion),
            Some(_) => anyhow!("{error}{suggestion}"),
        }
    })
}
