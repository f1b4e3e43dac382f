//! The lanes that can move. Any order is right; taking a near one keeps large runs in the caches.

/// A set of lanes, as a tree of words: a bit says whether anything is set in the word below it.
pub(crate) struct ReadyQueue {
    /// From the lanes' own bits up to a single word.
    levels: Vec<Vec<u64>>,
    last_taken: usize,
}

const WORD: usize = u64::BITS as usize;

impl ReadyQueue {
    pub fn of_all(lanes: usize) -> Self {
        let words = |bits: usize| bits.div_ceil(WORD).max(1);
        let lengths =
            std::iter::successors(Some(words(lanes)), |&len| (len > 1).then(|| words(len)));
        let mut ready = Self {
            levels: lengths.map(|len| vec![0; len]).collect(),
            last_taken: 0,
        };
        (0..lanes as u32).for_each(|lane| ready.add(lane));
        ready
    }

    pub fn add(&mut self, lane: u32) {
        let mut bit = lane as usize;
        for level in &mut self.levels {
            level[bit / WORD] |= 1 << (bit % WORD);
            bit /= WORD;
        }
    }

    /// The lowest lane in the smallest subtree round the last one that holds any.
    pub fn take(&mut self) -> Option<usize> {
        let mut word = self.last_taken;
        let height = self.levels.iter().position(|level| {
            word /= WORD;
            level[word] != 0
        })?;
        let descend =
            |word: usize, level: &Vec<u64>| word * WORD + level[word].trailing_zeros() as usize;
        self.last_taken = self.levels[..=height].iter().rev().fold(word, descend);
        let mut bit = self.last_taken;
        for level in &mut self.levels {
            level[bit / WORD] &= !(1 << (bit % WORD));
            bit /= WORD;
            if level[bit] != 0 {
                break;
            }
        }
        Some(self.last_taken)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_gives_back_exactly_the_lanes_that_were_added() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        for lanes in [0, 1, 64, 65, 4096, 5000] {
            let (mut ready, mut waiting) =
                (ReadyQueue::of_all(lanes), BTreeSet::from_iter(0..lanes));
            while let Some(lane) = ready.take() {
                assert!(waiting.remove(&lane));
                if random.random_bool(0.9) {
                    let woken = random.random_range(0..lanes);
                    ready.add(woken as u32);
                    waiting.insert(woken);
                }
            }
            assert!(waiting.is_empty());
        }
    }
}
