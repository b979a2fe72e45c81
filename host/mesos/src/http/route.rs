use percent_encoding::percent_decode_str;

/// The first path segment under which a master's routes also answer.
pub const MASTER_PREFIX: &str = "master";

/// The first path segment under which an agent's routes also answer.
pub const AGENT_PREFIX: &str = "slave(1)";

/// Picks the route for a request's path: the longest one that the path starts with, in whole segments,
/// after percent-decoding and without `prefix` or surplus slashes.
///
/// ```
/// use apportion_mesos::http::{MASTER_PREFIX, route};
///
/// let routes = [("/api/v1", 'o'), ("/api/v1/scheduler", 's')];
/// assert_eq!(route("/master/api/v1/scheduler/", MASTER_PREFIX, &routes), Some(&'s'));
/// assert_eq!(route("/api/v1/operator", MASTER_PREFIX, &routes), Some(&'o'));
/// ```
pub fn route<'a, T>(path: &str, prefix: &str, routes: &'a [(&str, T)]) -> Option<&'a T> {
    let path = percent_decode_str(path).decode_utf8_lossy();
    let mut asked = segments(&path).peekable();
    asked.next_if_eq(&prefix);
    let matches = |route: &str| {
        let mut asked = asked.clone();
        segments(route).all(|segment| asked.next() == Some(segment))
    };
    routes.iter().filter(|(route, _)| matches(route)).max_by_key(|(route, _)| route.len()).map(|(_, target)| target)
}

fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|segment| !segment.is_empty())
}
