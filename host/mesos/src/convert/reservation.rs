//! The ways in which a resource states its reservations.

use apportion_types::{Invalid, Reservation, Role, printable};

use super::{At, each, refuse, required};
use crate::v1;
use crate::v1::resource::ReservationInfo;
use crate::v1::resource::reservation_info::Type;

/// How reservations are written. Any form is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `role` and `reservation`. A refined reservation, which they cannot express, is written as a stack.
    Legacy,
    /// `reservations`.
    Stack,
    /// Both at once, as in the operator API's totals.
    Endpoint,
}

pub(super) fn read_reservations(resource: &v1::Resource) -> Result<Vec<Reservation>, Invalid> {
    let stack = each("reservations", &resource.reservations, read_entry)?;
    if resource.role.is_none() && resource.reservation.is_none() {
        return Ok(stack);
    }
    let legacy = Vec::from_iter(read_legacy(resource)?);
    if !stack.is_empty() && stack != legacy {
        return refuse("reservations", "they must agree with role and reservation, or those must be left out");
    }
    Ok(legacy)
}

fn read_entry(entry: &ReservationInfo) -> Result<Reservation, Invalid> {
    let role = required("role", &entry.role)?.parse().at("role")?;
    match entry.r#type() {
        Type::Static => with_details(Reservation::fixed(role), entry),
        Type::Dynamic => with_details(Reservation::dynamic(role), entry),
        Type::Unknown => refuse("type", "it must be STATIC or DYNAMIC"),
    }
}

fn read_legacy(resource: &v1::Resource) -> Result<Option<Reservation>, Invalid> {
    let role: Role = resource.role().parse().at("role")?;
    match &resource.reservation {
        None => Ok((!role.is_default()).then(|| Reservation::fixed(role))),
        Some(_) if role.is_default() => refuse("reservation", "it needs a role other than *"),
        Some(info) if info.r#type.is_some() || info.role.is_some() => {
            refuse("reservation", "type and role belong only in reservations")
        }
        Some(info) => with_details(Reservation::dynamic(role), info).map(Some).at("reservation"),
    }
}

fn with_details(mut reservation: Reservation, info: &ReservationInfo) -> Result<Reservation, Invalid> {
    reservation.principal.clone_from(&info.principal);
    for v1::Label { key, value } in info.labels.iter().flat_map(|labels| &labels.labels) {
        if reservation.labels.contains_key(key) || reservation.bare_labels.contains(key) {
            return refuse("labels", format!("the key {} is repeated", printable(key, 60)));
        }
        match value {
            Some(value) => reservation.labels.extend([(key.clone(), value.clone())]),
            None => reservation.bare_labels.extend([key.clone()]),
        }
    }
    Ok(reservation)
}

pub(super) fn write_reservations(stack: &[Reservation], form: Form, resource: &mut v1::Resource) {
    let is_refined = stack.len() > 1;
    if form != Form::Stack && !is_refined {
        resource.role = Some(stack.first().map_or("*", |only| only.role.as_str()).to_owned());
        resource.reservation = stack.first().filter(|only| only.dynamic).map(write_details);
    }
    if form != Form::Legacy || is_refined {
        let entry = |reservation: &Reservation| ReservationInfo {
            r#type: Some(if reservation.dynamic { Type::Dynamic } else { Type::Static }.into()),
            role: Some(reservation.role.to_string()),
            ..write_details(reservation)
        };
        resource.reservations = stack.iter().map(entry).collect();
    }
}

fn write_details(reservation: &Reservation) -> ReservationInfo {
    let valued = reservation.labels.iter().map(|(key, value)| (key, Some(value)));
    let all = valued.chain(reservation.bare_labels.iter().map(|key| (key, None)));
    let labels: Vec<_> = all.map(|(key, value)| v1::Label { key: key.clone(), value: value.cloned() }).collect();
    ReservationInfo {
        principal: reservation.principal.clone(),
        labels: (!labels.is_empty()).then_some(v1::Labels { labels }),
        ..Default::default()
    }
}
