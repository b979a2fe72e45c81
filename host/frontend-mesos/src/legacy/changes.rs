//! The endpoints that change something. Each is one of the operator API's calls, written differently.

use apportion_access::{Caller, Parameters};
use apportion_mesos::http::{Error, MAX_CALL_BYTES, read_body};
use apportion_mesos::v1::master::call;
use apportion_mesos::{Encoding, Message, json};
use axum::body::Body;
use axum::http::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::Post;
use crate::api::Api;
use crate::operator::operations::{self, Change};
use crate::operator::{maintenance, quota, roles, teardown};

const MAX_FORM_FIELDS: usize = 100;

pub(super) async fn post(api: &Api, caller: Caller, route: Post, body: Body) -> Result<StatusCode, Error> {
    let body = read_body(body, MAX_CALL_BYTES).await?;
    match route {
        Post::Teardown => teardown(api, caller, form(&body)?.required("frameworkId")?.to_owned()).await,
        Post::Reserve => operations::apply(api, Change::Reserve(operation(&form(&body)?, "resources")?)).await,
        Post::Unreserve => operations::apply(api, Change::Unreserve(operation(&form(&body)?, "resources")?)).await,
        Post::CreateVolumes => operations::apply(api, Change::Create(operation(&form(&body)?, "volumes")?)).await,
        Post::DestroyVolumes => operations::apply(api, Change::Destroy(operation(&form(&body)?, "volumes")?)).await,
        Post::MachineDown => {
            maintenance::start(api, &list::<call::StartMaintenance>("machines", &body)?.machines).await
        }
        Post::MachineUp => maintenance::stop(api, &list::<call::StopMaintenance>("machines", &body)?.machines).await,
    }
}

pub(super) async fn set_quota(api: &Api, body: Body) -> Result<StatusCode, Error> {
    quota::set(api, &message(body).await?).await
}

/// The role is the rest of the path, slashes and all.
pub(super) async fn remove_quota(api: &Api, path: &str) -> Result<StatusCode, Error> {
    let path = percent_decode_str(path).decode_utf8_lossy();
    quota::remove_existing(api, path.split_once("/quota").map_or("", |(_, role)| role.trim_matches('/'))).await
}

pub(super) async fn update_weights(api: &Api, body: Body) -> Result<StatusCode, Error> {
    let call: call::UpdateWeights = list("weight_infos", &read_body(body, MAX_CALL_BYTES).await?)?;
    roles::update_weights(api, &call.weight_infos).await
}

pub(super) async fn update_schedule(api: &Api, body: Body) -> Result<StatusCode, Error> {
    maintenance::update_schedule(api, message(body).await?).await
}

/// These endpoints take JSON whatever the `Content-Type`, which `curl -d` gets wrong.
async fn message<M: Message>(body: Body) -> Result<M, Error> {
    Ok(Encoding::Json.decode(&read_body(body, MAX_CALL_BYTES).await?)?)
}

fn form(body: &[u8]) -> Result<Parameters, Error> {
    if body.split(|&byte| byte == b'&').count() > MAX_FORM_FIELDS {
        return Err(Error::bad_request(format!("the form has more than {MAX_FORM_FIELDS} fields")));
    }
    Ok(Parameters::parse(body))
}

/// Reads an array as the message whose only field it is.
fn list<M: Message>(field: &str, text: &[u8]) -> Result<M, Error> {
    object(&[array_member(field, text)?])
}

fn operation<M: Message>(form: &Parameters, field: &str) -> Result<M, Error> {
    let agent = format!(r#""agent_id":{}"#, json!({ "value": form.required("slaveId")? }));
    let mut members = vec![agent, array_member(field, form.required(field)?.as_bytes())?];
    members.extend(form.get("source").map(|source| array_member("source", source.as_bytes())).transpose()?);
    object(&members)
}

/// Messages are put together as text, since a tree of a client's JSON can take gigabytes.
fn object<M: Message>(members: &[String]) -> Result<M, Error> {
    Ok(Encoding::Json.decode(format!("{{{}}}", members.join(",")).as_bytes())?)
}

fn array_member(field: &str, text: &[u8]) -> Result<String, Error> {
    let array = str::from_utf8(text).ok().filter(|text| json::is_array(text));
    let array = array.ok_or_else(|| Error::bad_request(format!("{field}: it must be a JSON array")))?;
    Ok(format!(r#""{field}":{array}"#))
}
