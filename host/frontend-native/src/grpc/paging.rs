//! Pages of the `List` methods, and their tokens.

use apportion_core::{Cursor, Page, Paging};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;
use tonic::Status;

/// Clients take 4 MiB unless they are told otherwise.
const MAX_PAGE_BYTES: usize = 3 << 20;
/// About as many as fit. The driver would describe any more in vain.
const MAX_PAGE_ITEMS: usize = 20_000;

/// The page that a request asks for.
pub(super) struct Wanted {
    /// The list's name, which its tokens carry, since a place in one list means nothing in another.
    list: &'static str,
    pub(super) paging: Paging,
}

pub(super) fn read(list: &'static str, page_size: u32, page_token: &str) -> Result<Wanted, Status> {
    let invalid = || Status::invalid_argument(format!("page_token: it is not the next_page_token of a list of {list}"));
    let after = (!page_token.is_empty()).then(|| read_token(list, page_token).ok_or_else(invalid)).transpose()?;
    let limit = if page_size == 0 { Paging::ALL.limit } else { MAX_PAGE_ITEMS.min(page_size as usize) };
    Ok(Wanted { list, paging: Paging { after, limit } })
}

/// The messages of a page, and the token for the next, which is empty if there is none.
pub(super) fn write<T, M: Message>(page: Page<T>, wanted: &Wanted, write: fn(T) -> M) -> (Vec<M>, String) {
    if wanted.paging.limit == Paging::ALL.limit {
        return (page.items.into_iter().map(|(_, item)| write(item)).collect(), String::new());
    }
    let (mut messages, mut bytes, mut last, mut has_more) = (Vec::new(), 0, None, page.has_more);
    for (place, item) in page.items {
        let message = write(item);
        bytes += message.encoded_len();
        if bytes > MAX_PAGE_BYTES && last.is_some() {
            has_more = true;
            break;
        }
        messages.push(message);
        last = Some(place);
    }
    (messages, last.filter(|_| has_more).map(|place| write_token(wanted.list, &place)).unwrap_or_default())
}

fn write_token(list: &str, Cursor { number, text }: &Cursor<'_>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{list}:{number}:{text}"))
}

fn read_token(list: &str, token: &str) -> Option<Cursor<'static>> {
    let decoded = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let (number, text) = decoded.strip_prefix(list)?.strip_prefix(':')?.split_once(':')?;
    Some(Cursor { number: number.parse().ok()?, text: text.to_owned().into() })
}
