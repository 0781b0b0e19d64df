//! Replaces the bytes of a recording that have come before by references to them.
//!
//! Most of a recording is copies. A payload is in the call that sends it, in a request to each peer,
//! in a push from each peer and in the item that delivers it. In a burst those copies lie megabytes
//! apart, where DEFLATE and LZ4 cannot see them, and ciphertext leaves nothing else to gain. So this
//! is LZ77 with a long window and no entropy coding, which also lets a piece end anywhere at no cost.
//!
//! A piece is a list of steps. Each starts with a varint, which is twice a length, plus one for a
//! copy. A literal step goes on with that many bytes, and a copy with a varint that says how far
//! back its source starts. A copy can reach into earlier pieces, and can overlap its own output.

use alloc::vec;
use alloc::vec::Vec;
use core::fmt;

use prost::encoding::{decode_varint, encode_varint};

/// The most bytes that one piece stands for.
pub(super) const MAX_PIECE_LEN: usize = 256 << 10;
/// How far back a copy may start. It spans a burst of some hundred channel messages.
const WINDOW: usize = 4 << 20;
/// How many bytes are hashed to find earlier places. A shorter copy would save nothing.
const WORD_LEN: usize = 4;
/// Every place is remembered for this many bytes. That finds the names and ids in recent entries.
const NEAR_WINDOW: usize = 1 << 16;
/// How many near places with the same hash are compared, latest first.
const MAX_NEAR_TRIES: usize = 32;
/// One word in this many, chosen by its hash, is remembered for the whole window. Every copy of a
/// payload has the same such words, and one is enough to find all of it.
const FAR_SPACING: usize = 32;
const FAR_SLOTS: usize = WINDOW / FAR_SPACING;

/// Bytes that are equal to those `distance` before them.
#[derive(Clone, Copy, Default)]
struct Repeat {
    len: usize,
    distance: usize,
}

/// Where the word at some place belongs in the tables.
struct Slots {
    near: usize,
    far: Option<usize>,
}

/// Compresses the pieces of one recording.
///
/// The tables hold positions in the whole recording, modulo 2^32. One that is stale or was never set
/// does no harm, since the bytes there are compared before they are used.
pub(super) struct Compressor {
    /// The latest bytes, which are at least the window.
    history: Vec<u8>,
    /// The position of the first byte of `history`.
    history_start: u32,
    /// The places in `history` before this one are in the tables.
    indexed_len: usize,
    /// By hash, the latest position of a word.
    latest_near: Vec<u32>,
    /// By position, the one before it that had the same hash.
    earlier_near: Vec<u32>,
    /// By hash, the latest position of a word that is remembered for the whole window.
    latest_far: Vec<u32>,
}

impl Compressor {
    pub(super) fn new() -> Self {
        Self {
            history: Vec::new(),
            history_start: 0,
            indexed_len: 0,
            latest_near: vec![0; NEAR_WINDOW],
            earlier_near: vec![0; NEAR_WINDOW],
            latest_far: vec![0; FAR_SLOTS],
        }
    }

    /// Returns the steps that stand for `piece`, which is at most [`MAX_PIECE_LEN`] long.
    pub(super) fn compress(&mut self, piece: &[u8]) -> Vec<u8> {
        let dropped = drop_beyond_window(&mut self.history);
        self.history_start = self.history_start.wrapping_add(dropped as u32);
        self.indexed_len -= dropped;

        let mut steps = Vec::new();
        let mut literal_start = self.history.len();
        let mut place = literal_start;
        self.history.extend_from_slice(piece);
        while place + WORD_LEN <= self.history.len() {
            self.index_up_to(place);
            let Repeat { len, distance } = self.longest_repeat(place);
            if len < WORD_LEN {
                place += 1;
                continue;
            }
            // A far repeat is usually found some way after its start.
            let mut start = place;
            while start > literal_start.max(distance)
                && self.history[start - 1] == self.history[start - 1 - distance]
            {
                start -= 1;
            }
            write_literal(&self.history[literal_start..start], &mut steps);
            place += len;
            encode_varint(((place - start) * 2 + 1) as u64, &mut steps);
            encode_varint(distance as u64, &mut steps);
            literal_start = place;
        }
        write_literal(&self.history[literal_start..], &mut steps);
        // The next piece may drop the start of the history, and all of that must be indexed by then.
        self.index_up_to(self.history.len().saturating_sub(WORD_LEN));
        steps
    }

    fn longest_repeat(&self, place: usize) -> Repeat {
        let slots = self.slots(place);
        let distance_to = |earlier: u32| self.position(place).wrapping_sub(earlier) as usize;
        let mut longest = Repeat::default();
        let mut compare = |distance: usize| {
            if (1..=place.min(WINDOW)).contains(&distance) {
                let len = common_len(&self.history[place - distance..], &self.history[place..]);
                if len > longest.len {
                    longest = Repeat { len, distance };
                }
            }
        };

        let mut candidate = self.latest_near[slots.near];
        let mut last_distance = 0;
        for _ in 0..MAX_NEAR_TRIES {
            let distance = distance_to(candidate);
            if distance <= last_distance || distance >= NEAR_WINDOW {
                break;
            }
            compare(distance);
            last_distance = distance;
            candidate = self.earlier_near[candidate as usize % NEAR_WINDOW];
        }
        if let Some(slot) = slots.far {
            compare(distance_to(self.latest_far[slot]));
        }
        longest
    }

    fn index_up_to(&mut self, end: usize) {
        while self.indexed_len < end {
            let slots = self.slots(self.indexed_len);
            let position = self.position(self.indexed_len);
            self.earlier_near[position as usize % NEAR_WINDOW] = self.latest_near[slots.near];
            self.latest_near[slots.near] = position;
            if let Some(slot) = slots.far {
                self.latest_far[slot] = position;
            }
            self.indexed_len += 1;
        }
    }

    fn slots(&self, place: usize) -> Slots {
        /// 2^64 divided by the golden ratio, which spreads the bits of its input well.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let word = self.history[place..].first_chunk().expect("a whole word starts there");
        let hash = (u64::from(u32::from_le_bytes(*word)).wrapping_mul(MULTIPLIER) >> 32) as usize;
        let is_far = hash.is_multiple_of(FAR_SPACING);
        Slots { near: hash % NEAR_WINDOW, far: is_far.then_some(hash / FAR_SPACING % FAR_SLOTS) }
    }

    fn position(&self, place: usize) -> u32 {
        self.history_start.wrapping_add(place as u32)
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compressor").finish_non_exhaustive()
    }
}

/// Reverses a [`Compressor`].
#[derive(Default)]
pub(super) struct Decompressor {
    history: Vec<u8>,
}

impl Decompressor {
    /// Returns the piece that `steps` stand for, or says what is wrong with them.
    pub(super) fn decompress(&mut self, mut steps: &[u8]) -> Result<&[u8], &'static str> {
        const CUT: &str = "a block ends in the middle of a step";
        let read_number = |steps: &mut &[u8]| {
            let number = decode_varint(steps).map_err(|_| CUT);
            number.map(|number| usize::try_from(number).unwrap_or(usize::MAX))
        };
        drop_beyond_window(&mut self.history);
        let start = self.history.len();
        while !steps.is_empty() {
            let number = read_number(&mut steps)?;
            let len = number / 2;
            if self.history.len() - start + len > MAX_PIECE_LEN {
                return Err("a block stands for more bytes than a block may");
            }
            if number.is_multiple_of(2) {
                self.history.extend_from_slice(steps.split_off(..len).ok_or(CUT)?);
            } else {
                self.copy(Repeat { len, distance: read_number(&mut steps)? })?;
            }
        }
        Ok(&self.history[start..])
    }

    fn copy(&mut self, Repeat { len, distance }: Repeat) -> Result<(), &'static str> {
        if !(1..=self.history.len().min(WINDOW)).contains(&distance) {
            return Err("a block refers to bytes that are not there");
        }
        let source = self.history.len() - distance;
        let end = self.history.len() + len;
        // A copy that overlaps its own output takes several rounds.
        while self.history.len() < end {
            let round_len = (end - self.history.len()).min(self.history.len() - source);
            self.history.extend_from_within(source..source + round_len);
        }
        Ok(())
    }
}

/// Drops the bytes before the window, once there are enough to be worth moving the rest. Returns how
/// many it has dropped.
fn drop_beyond_window(history: &mut Vec<u8>) -> usize {
    let excess = history.len().saturating_sub(WINDOW);
    if excess < WINDOW / 4 {
        return 0;
    }
    history.drain(..excess);
    excess
}

fn write_literal(bytes: &[u8], steps: &mut Vec<u8>) {
    if !bytes.is_empty() {
        encode_varint(bytes.len() as u64 * 2, steps);
        steps.extend_from_slice(bytes);
    }
}

/// How many bytes at the start of `earlier` and `later` are equal.
fn common_len(earlier: &[u8], later: &[u8]) -> usize {
    const STRIDE: usize = 16;
    let strides = earlier.as_chunks::<STRIDE>().0.iter().zip(later.as_chunks::<STRIDE>().0);
    let len = strides.take_while(|(a, b)| a == b).count() * STRIDE;
    len + earlier[len..].iter().zip(&later[len..]).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec as vec_of;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::seeded;

    fn noise(seed: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    /// Checks that each piece comes back, and returns its compressed length.
    fn round_trip(pieces: &[Vec<u8>]) -> Vec<usize> {
        let mut compressor = Compressor::new();
        // The positions wrap around soon, as they do after 4 GiB.
        compressor.history_start = u32::MAX - 100;
        let mut decompressor = Decompressor::default();
        let check = |piece: &Vec<u8>| {
            let steps = compressor.compress(piece);
            assert!(decompressor.decompress(&steps) == Ok(piece));
            steps.len()
        };
        pieces.iter().map(check).collect()
    }

    #[test]
    fn ciphertext_is_found_again_within_the_window_and_not_beyond() {
        let [old, recent] = [1, 2].map(|seed| noise(seed, 2000));
        let filler = |len: usize| vec![vec![0; MAX_PIECE_LEN]; len / MAX_PIECE_LEN];
        let mut pieces = vec![old.clone()];
        pieces.extend(filler(WINDOW * 3 / 4));
        pieces.push(recent.clone());
        pieces.extend(filler(WINDOW * 3 / 4));
        pieces.extend([old, recent]);

        let lens = round_trip(&pieces);

        let [.., old_len, recent_len] = lens[..] else { unreachable!() };
        assert!(old_len > 2000 && recent_len < 50, "{old_len} and {recent_len}");
    }

    #[test]
    fn bad_steps_are_refused_with_their_cause() {
        let error = |steps: &[u8]| Decompressor::default().decompress(steps).unwrap_err();
        assert!(error(&[4, b'a']).contains("middle of a step"));
        assert!(error(&[2, b'a', 9, 2]).contains("not there"));
        assert!(error(&[2, b'a', 9, 0]).contains("not there"));
        assert!(error(&[2, b'a', 0xff, 0xff, 0xff, 0x7f, 1]).contains("more bytes"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn pieces_come_back(pieces in vec_of(vec_of(0..3u8, 0..200), 0..8)) {
            round_trip(&pieces);
        }
    }
}
