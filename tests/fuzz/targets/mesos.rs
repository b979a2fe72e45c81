//! The body of a Mesos call in either encoding, after one byte that picks the API: `s` for the scheduler's,
//! `e` for the executor's, and anything else for the operator's.

#![no_main]

use apportion_mesos::convert::{self, Form};
use apportion_mesos::v1::{self, executor, master, scheduler};
use apportion_mesos::{Encoding, Message, json};
use apportion_types::Resources;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|input: &[u8]| match input {
    [b's', body @ ..] => {
        let accepts = stable::<scheduler::Call>(body).filter_map(|call| call.accept);
        accepts.flat_map(|accept| accept.operations).for_each(|operation| check_operation(&operation));
    }
    [b'e', body @ ..] => stable::<executor::Call>(body).for_each(drop),
    [_, body @ ..] => stable::<master::Call>(body).for_each(drop),
    [] => {}
});

// Now and then JSON is turned into protobuf, so that the seeds can all be readable.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let protobuf = match &data[..size] {
        _ if !seed.is_multiple_of(32) => None,
        [b's', body @ ..] => as_protobuf::<scheduler::Call>(body),
        [b'e', body @ ..] => as_protobuf::<executor::Call>(body),
        [_, body @ ..] => as_protobuf::<master::Call>(body),
        [] => None,
    };
    let Some(body) = protobuf.filter(|body| body.len() < max_size) else { return fuzzer_mutate(data, size, max_size) };
    data[1..=body.len()].copy_from_slice(&body);
    1 + body.len()
});

fn as_protobuf<M: Message>(body: &[u8]) -> Option<Vec<u8>> {
    Some(Encoding::Protobuf.encode(&Encoding::Json.decode::<M>(body).ok()?))
}

/// What the body is in each encoding that accepts it, having checked that it survives both.
fn stable<M: Message>(body: &[u8]) -> impl Iterator<Item = M> {
    let decoded = [Encoding::Json, Encoding::Protobuf].map(|encoding| encoding.decode::<M>(body));
    decoded.into_iter().flatten().inspect(|message| {
        // Messages themselves cannot be compared, since they may hold NaN.
        let bytes = Encoding::Protobuf.encode(message);
        assert_eq!(Encoding::Protobuf.encode(&Encoding::Protobuf.decode::<M>(&bytes).unwrap()), bytes);
        let value = json::to_value(message);
        assert_eq!(json::to_value(&json::from_value::<M>(&value).unwrap()), value);
        let text = Encoding::Json.encode(message);
        assert!(text.is_ascii());
        Encoding::Json.decode::<M>(&text).unwrap();
    })
}

fn check_operation(operation: &v1::offer::Operation) {
    let known = Resources::default();
    for task in operation.launch.iter().flat_map(|launch| &launch.task_infos) {
        convert::read_claim("resources", &task.resources, &known).iter().for_each(|it| check_text(&it.resources));
    }
    for step in convert::read_operation(operation, &known).into_iter().flatten() {
        let conversion = step.conversion().unwrap();
        conversion.produced.iter().chain([&conversion.consumed]).for_each(check_text);
        for form in [Form::Legacy, Form::Stack, Form::Endpoint] {
            let written = convert::write_operation(&step, form, None);
            assert_eq!(convert::read_operation(&written, &known), Ok(vec![step.clone()]));
        }
    }
}

/// Resources are stored as text, so any that can come in must be able to come back from it.
fn check_text(resources: &Resources) {
    assert_eq!(resources.to_string().parse().as_ref(), Ok(resources));
}
