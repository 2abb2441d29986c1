//! The chunks that a sandbox has sent, and may name by number in place of sending them again.

use towline_content::Hash;

#[derive(Default)]
pub(super) struct Slots(Vec<(Hash, u32)>);

impl Slots {
    /// False if an earlier slot is still empty.
    pub fn put(&mut self, slot: u32, hash: Hash, length: u32) -> bool {
        if slot as usize == self.0.len() {
            self.0.push((hash, length));
        }
        self.0.get_mut(slot as usize).map(|held| *held = (hash, length)).is_some()
    }

    /// `None` unless the slot holds a chunk of that length.
    pub fn get(&self, slot: u32, length: u32) -> Option<Hash> {
        self.0.get(slot as usize).filter(|(_, held)| *held == length).map(|(hash, _)| *hash)
    }
}
