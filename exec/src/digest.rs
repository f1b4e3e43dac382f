//! A hash that all ranks agree on, whichever compiler built them.

use std::hash::{Hash, Hasher};

pub(crate) fn digest(value: impl Hash) -> u64 {
    struct Stable(blake3::Hasher);
    impl Hasher for Stable {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }
        fn finish(&self) -> u64 {
            let mut word = [0; 8];
            self.0.finalize_xof().fill(&mut word);
            u64::from_le_bytes(word)
        }
    }
    let mut hasher = Stable(blake3::Hasher::new());
    value.hash(&mut hasher);
    hasher.finish()
}
