/// Up to 64 different sets of constraints, each with a bit of a [class](crate::Scoring::class).
#[derive(Debug)]
pub struct Zones<T>(Vec<T>);

impl<T> Default for Zones<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: PartialEq> Zones<T> {
    /// The bit that stands for `zone`. Once they have run out it is 0, as for no constraints at all.
    pub fn bit(&mut self, zone: T) -> u64 {
        let index = self.0.iter().position(|known| *known == zone).unwrap_or(self.0.len());
        let Some(bit) = 1u64.checked_shl(index as u32) else { return 0 };
        self.0.extend((index == self.0.len()).then_some(zone));
        bit
    }

    /// The bits of the zones that an agent is in.
    pub fn class(&self, is_in: impl Fn(&T) -> bool) -> u64 {
        self.0.iter().enumerate().map(|(index, zone)| u64::from(is_in(zone)) << index).sum()
    }
}
