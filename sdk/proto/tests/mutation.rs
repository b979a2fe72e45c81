//! Valid messages are damaged at random. Nothing may panic, and whatever is still accepted must be stable.

use apportion_proto::convert::{read_command, read_operation, write_command, write_operation};
use apportion_types::{Command, Operation, Quantity, Resources};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::Message;

fn damaged<M: Message + Default>(valid: &M, at: Index, byte: u8) -> Option<M> {
    let mut bytes = valid.encode_to_vec();
    *at.get_mut(&mut bytes) = byte;
    M::decode(bytes.as_slice()).ok()
}

fn operations() -> impl Strategy<Value = Operation> {
    let all = |text: &str| text.parse::<Resources>().unwrap();
    let volume = all("disk(db dynamic)[path root=/mnt volume=v principal=p at=data]:5").iter().next().unwrap().clone();
    prop::sample::select(vec![
        Operation::Reserve(all("cpus(eng)(eng/web dynamic label.k=v label.b):1.5;ports(eng dynamic):[1-2,9-9]")),
        Operation::Unreserve(all("zones(eng dynamic principal=p):{a,b}")),
        Operation::GrowVolume(volume, Quantity::ONE),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(5000)
    })]

    #[test]
    fn damaged_operations_are_refused_or_stable(valid in operations(), at: Index, byte: u8) {
        let Ok(operation) = read_operation(damaged(&write_operation(&valid), at, byte).as_ref()) else { return Ok(()) };
        if let Ok(conversion) = operation.conversion() {
            prop_assert_eq!(conversion.consumed.to_string().parse(), Ok(conversion.consumed));
        }
        prop_assert_eq!(read_operation(Some(&write_operation(&operation))), Ok(operation));
    }

    #[test]
    fn damaged_commands_are_refused_or_stable(grace: f64, at: Index, byte: u8) {
        let mut valid = write_command(&Command::new(["sh", "-c", "true"]));
        valid.env.insert("NAME".into(), "value".into());
        valid.volumes.insert("id".into(), "var/data".into());
        (valid.user, valid.kill_grace_seconds) = ("ann".into(), Some(grace));
        if let Ok(mut command) = read_command(damaged(&valid, at, byte)) {
            let mut again = read_command(Some(write_command(&command))).unwrap();
            // A double has too few digits for a year in nanoseconds.
            let [before, after] = [&mut command, &mut again].map(|it| it.kill_grace.take().unwrap_or_default());
            prop_assert!(before.abs_diff(after).as_micros() == 0);
            prop_assert_eq!(again, command);
        }
    }
}
