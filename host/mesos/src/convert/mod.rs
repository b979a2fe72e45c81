//! Conversions between Mesos's messages and our checked types. Reading is where input is validated, and
//! an error names the field. A `field` argument is the name that errors give to a list.

mod attributes;
mod capabilities;
mod disk;
mod duration;
mod flags;
mod image;
mod operation;
mod reservation;
mod resources;
mod state;
mod summary;
mod value;

use apportion_types::Invalid;

pub use self::attributes::{read_attributes, write_attributes};
pub use self::capabilities::Capabilities;
pub use self::disk::PROVIDER_ID;
pub use self::duration::{format_duration, read_duration, write_duration};
pub use self::flags::{FlagResources, parse_attributes, parse_resources};
pub use self::image::{AbsoluteVolume, read_absolute_volume, read_image};
pub use self::operation::{
    read_create, read_destroy, read_grow, read_operation, read_reserve, read_shrink, read_unreserve, write_operation,
};
pub use self::reservation::Form;
pub use self::resources::{Claim, Mount, read_claim, read_resources, write_resource, write_resources};
pub use self::state::{read_task_state, write_operation_state, write_task_reason, write_task_state};
pub use self::summary::{summarize_attributes, summarize_resources};

/// Names the field that an error is about.
trait At<T> {
    fn at(self, field: impl std::fmt::Display) -> Result<T, Invalid>;
}

impl<T> At<T> for Result<T, Invalid> {
    fn at(self, field: impl std::fmt::Display) -> Self {
        self.map_err(|error| error.at(field))
    }
}

fn refuse<T>(field: &str, cause: impl Into<String>) -> Result<T, Invalid> {
    Err(Invalid::new(cause).at(field))
}

fn required<'a, T>(field: &str, value: &'a Option<T>) -> Result<&'a T, Invalid> {
    value.as_ref().map_or_else(|| refuse(field, "this field is required"), Ok)
}

/// Reads each element of a list.
fn each<T, U>(field: &str, list: &[T], mut read: impl FnMut(&T) -> Result<U, Invalid>) -> Result<Vec<U>, Invalid> {
    list.iter().enumerate().map(|(index, item)| read(item).at(format_args!("{field}[{index}]"))).collect()
}
