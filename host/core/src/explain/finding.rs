//! One thing that an explanation says.

use crate::round::Decider;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// For scripts. Each is listed in `docs/explain.md`, and keeps its meaning.
    pub code: &'static str,
    /// Which part of the subject it is about, if not the whole.
    pub about: Option<String>,
    pub text: String,
    /// The policy whose reason this is. Without one, it is the master's own observation.
    pub policy: Option<Decider>,
    /// What would change it.
    pub remedy: Option<String>,
    /// A shell command that goes with the remedy.
    pub command: Option<String>,
}

impl Finding {
    pub fn new(code: &'static str, text: impl Into<String>) -> Self {
        Self { code, about: None, text: text.into(), policy: None, remedy: None, command: None }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(super) fn without_advice(self) -> Self {
        Self { remedy: None, command: None, ..self }
    }

    /// `words` are the arguments of `apportion`.
    pub fn command(self, words: &[&str]) -> Self {
        Self { command: Commands::default().then(words).line(), ..self }
    }

    pub(super) fn command_on(self, words: &[&str], id: &str) -> Self {
        Self { command: Commands::default().then_on(words, id).line(), ..self }
    }
}

/// Runs of `apportion`, each of which needs the one before to succeed.
#[derive(Default)]
pub(super) struct Commands(Vec<String>);

impl Commands {
    pub(super) fn then(mut self, words: &[&str]) -> Self {
        let words = Vec::from_iter(words.iter().copied().map(shell_word));
        self.0.push(format!("apportion {}", words.join(" ")));
        self
    }

    /// The same with an id at the end, which must not pass for a flag.
    pub(super) fn then_on(self, words: &[&str], id: &str) -> Self {
        let guard: &[&str] = if id.starts_with('-') { &["--"] } else { &[] };
        self.then(&[words, guard, &[id]].concat())
    }

    /// As one line for a shell, if there are any.
    pub(super) fn line(self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join(" && "))
    }
}

/// Users choose names, and operators paste commands.
fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
