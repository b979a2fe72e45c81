//! The page's files, which are part of the binary.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../web/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "chart.js",
    "dom.js",
    "explanation.js",
    "format.js",
    "main.js",
    "map.js",
    "output.js",
    "terminal.js",
    "widgets.js",
    "views/agents.js",
    "views/frameworks.js",
    "views/jobs.js",
    "views/offers.js",
    "views/overview.js",
    "views/policies.js",
    "views/roles.js",
    "views/tasks.js",
];

pub(super) fn find(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix("/ui/")? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(([(CONTENT_TYPE, kind)], *text).into_response())
}
