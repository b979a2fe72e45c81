use std::fmt::{self, Display};

use apportion_types::{Invalid, printable};

/// Where in a message a reader is. It lives on the stack, and costs nothing until there is an error.
#[derive(Clone, Copy)]
pub(super) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    pub(super) fn error(&self, cause: impl Into<String>) -> Invalid {
        match self {
            Self::Root => Invalid::new(cause),
            _ => Invalid::new(cause).at(self),
        }
    }
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Path::Root, name) => f.write_str(name),
            // A map's keys are the sender's own text.
            Self::Field(parent, name) => write!(f, "{parent}.{}", printable(name, 60)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
