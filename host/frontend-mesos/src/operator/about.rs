//! What the master says about itself.

use std::net::SocketAddr;

use apportion_access::Caller;
use apportion_driver::Driver;
use apportion_mesos::v1::master::response::{GetFlags, GetMaster, GetVersion};
use apportion_mesos::{MESOS_VERSION, v1};

use crate::describe::master_info;
use crate::location::Location;
use crate::state::Mesos;

/// Builds are reproducible, so they have no date or user. Clients expect the keys all the same.
pub(crate) fn version() -> GetVersion {
    let version_info = v1::VersionInfo {
        version: MESOS_VERSION.to_owned(),
        build_date: Some(String::new()),
        build_time: Some(0.0),
        build_user: Some(String::new()),
        ..Default::default()
    };
    GetVersion { version_info }
}

/// The Mesos flags that tools read, with values that describe this master.
pub(crate) fn flags(address: SocketAddr, caller: &Caller) -> GetFlags {
    let (ip, port) = (address.ip().to_string(), address.port().to_string());
    let authenticates = caller.principal().is_some().to_string();
    let flags = [
        ("authenticate_agents", authenticates.as_str()),
        ("authenticate_frameworks", &authenticates),
        ("authenticate_http_frameworks", &authenticates),
        ("authenticate_http_readonly", &authenticates),
        ("authenticate_http_readwrite", &authenticates),
        ("ip", &ip),
        ("port", &port),
        ("registry", "replicated_log"),
    ];
    GetFlags { flags: flags.map(|(name, value)| v1::Flag { name: name.into(), value: Some(value.into()) }).into() }
}

pub(crate) fn master(driver: &Driver, location: &Location) -> GetMaster {
    let started = Some(driver.started_at().as_secs_f64());
    let info = master_info(&driver.front_end::<Mesos>().master_id, location);
    GetMaster { master_info: Some(info), start_time: started, elected_time: started }
}
