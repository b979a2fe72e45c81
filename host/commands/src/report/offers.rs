use anyhow::Result;
use apportion_proto::v1;
use apportion_views::Offer;

use super::cells::{elapsed, labelled, optional};
use crate::master::Options;
use crate::output::Table;

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let offers = master.answer(master.client().list_offers(v1::ListOffersRequest::default())).await?.offers;
    let offers = offers.into_iter().map(Offer::read).collect::<Result<_, _>>()?;
    options.print_list("offers", offers, |offers| table(offers).or_if_empty("No outstanding offers."))
}

fn table(offers: &[Offer]) -> Table {
    Table::new(["ID", "FRAMEWORK", "ROLE", "HOST", "AGE", "REQUEST", "RESOURCES"])
        .align_right([4])
        .with_rows(offers.iter().map(row))
}

/// The offers under a heading such as "Rescinded 2 offers".
pub(crate) fn counted(verb: &str, offers: &[Offer]) -> String {
    match offers.len() {
        0 => format!("{verb} no offers."),
        1 => format!("{verb} 1 offer:\n{}", table(offers)),
        count => format!("{verb} {count} offers:\n{}", table(offers)),
    }
}

pub(super) fn details(offer: &Offer) -> String {
    labelled([
        ("Offer", offer.id.clone()),
        ("Framework", offer.framework_id.clone()),
        ("Role", offer.role.clone()),
        ("Request", optional(offer.request_id.as_ref())),
        ("Agent", offer.agent_id.clone()),
        ("Host", offer.hostname.clone()),
        ("Resources", offer.resources.text()),
    ])
}

fn row(offer: &Offer) -> [String; 7] {
    [
        offer.id.clone(),
        offer.framework_id.clone(),
        offer.role.clone(),
        offer.hostname.clone(),
        elapsed(offer.made_at, None),
        optional(offer.request_id.as_ref()),
        offer.resources.text(),
    ]
}
