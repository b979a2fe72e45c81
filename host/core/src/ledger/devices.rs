//! GPUs as numbered items: device N is the thousand items from N * 1000 on.

use apportion_abi::UNIT;
use apportion_types::{Quantity, Ranges};
use smallvec::SmallVec;

use crate::Error;

/// The most GPUs that an agent may have. A placement names them in a 64-bit mask.
pub const MAX_GPUS: u32 = 64;

const SLOTS: u64 = UNIT as u64;

/// All or part of one GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GpuShare {
    pub device: u32,
    pub thousandths: u32,
}

/// A task takes a share of one device, or whole devices.
pub(crate) fn check_gpu_amount(amount: Quantity) -> Result<(), Error> {
    if amount < Quantity::ONE || amount.is_whole() {
        return Ok(());
    }
    Err(Error::Invalid(format!("gpus:{amount} is neither a share of one GPU nor a whole number of GPUs")))
}

/// How much of each device is in `items`, for those of which there is any.
pub(crate) fn device_amounts(items: &Ranges) -> SmallVec<[GpuShare; 8]> {
    let mut shares = SmallVec::<[GpuShare; 8]>::new();
    for &(begin, end) in items.intervals() {
        for device in begin / SLOTS..=end / SLOTS {
            let thousandths = (end.min(device * SLOTS + SLOTS - 1) - begin.max(device * SLOTS) + 1) as u32;
            match shares.last_mut() {
                Some(last) if last.device == device as u32 => last.thousandths += thousandths,
                _ => shares.push(GpuShare { device: device as u32, thousandths }),
            }
        }
    }
    shares
}

fn allowed(items: &Ranges, mask: u64) -> impl Iterator<Item = GpuShare> {
    device_amounts(items).into_iter().filter(move |share| mask == 0 || mask >> share.device & 1 == 1)
}

pub(super) fn slots_of(device: u32) -> Ranges {
    Ranges::span(u64::from(device) * SLOTS, SLOTS)
}

/// Up to `count` untouched devices from `items`, lowest first. A mask of 0 allows every device.
pub(super) fn pick_whole(items: &Ranges, count: i64, mask: u64) -> Ranges {
    let untouched = allowed(items, mask).filter(|share| i64::from(share.thousandths) == UNIT);
    untouched.take(count as usize).fold(Ranges::default(), |picked, share| picked.union(&slots_of(share.device)))
}

/// A share of the fullest device that has room for it, or nothing.
pub(super) fn pick_share(items: &Ranges, thousandths: i64, mask: u64) -> Ranges {
    let with_room = allowed(items, mask).filter(|share| i64::from(share.thousandths) >= thousandths);
    let tightest = with_room.min_by_key(|share| share.thousandths);
    tightest.map(|share| slots_of(share.device).intersection(items).lowest(thousandths as u64)).unwrap_or_default()
}
