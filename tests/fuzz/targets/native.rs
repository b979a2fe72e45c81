//! The parts of gRPC requests that are checked at the edge: whatever is accepted must be written as a message that
//! means the same.

#![no_main]

use apportion_proto::{convert, v1};
use libfuzzer_sys::fuzz_target;
use prost::Message;

fuzz_target!(|bytes: &[u8]| {
    if let Ok(Ok(resource)) = v1::Resource::decode(bytes).map(|it| convert::read_resources(&[it])) {
        assert_eq!(convert::read_resources(&convert::write_resources(&resource)), Ok(resource));
    }
    if let Ok(Ok(operation)) = v1::Operation::decode(bytes).map(|it| convert::read_operation(Some(&it))) {
        assert_eq!(convert::read_operation(Some(&convert::write_operation(&operation))), Ok(operation));
    }
    if let Ok(Ok(command)) = v1::Command::decode(bytes).map(|it| convert::read_command(Some(it))) {
        // A duration travels as a double, and may come back a nanosecond off.
        let again = convert::read_command(Some(convert::write_command(&command))).unwrap();
        assert_eq!((again.argv, again.env, again.inputs), (command.argv, command.env, command.inputs));
    }
    if let Ok(Ok(size)) = v1::Demand::decode(bytes).map(|it| convert::read_quantities(&it.size)) {
        assert_eq!(convert::read_quantities(&convert::write_quantities(&size)), Ok(size));
    }
});
