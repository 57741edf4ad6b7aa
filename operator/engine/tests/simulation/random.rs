//! The `SplitMix64` generator. A seed determines a whole history, on every platform and with every dependency version.

use std::ops::RangeInclusive;

pub struct Random(pub u64);

impl Random {
    pub fn draw(&mut self, range: RangeInclusive<i64>) -> i64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        range.start() + ((mixed ^ (mixed >> 31)) >> 1).cast_signed() % (range.end() - range.start() + 1)
    }

    /// Returns true with a probability of `percent`.
    pub fn draw_bool(&mut self, percent: i64) -> bool {
        self.draw(1..=100) <= percent
    }

    pub fn choose<T: Clone>(&mut self, items: &[T]) -> T {
        let last = i64::try_from(items.len()).unwrap() - 1;
        items[usize::try_from(self.draw(0..=last)).unwrap()].clone()
    }

    pub fn choose_any<T: Clone>(&mut self, items: impl Iterator<Item = T>) -> Option<T> {
        let items: Vec<_> = items.collect();
        (!items.is_empty()).then(|| self.choose(&items))
    }
}
