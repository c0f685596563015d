//! Places buffers so that no two that live at once overlap, in as little memory as it can find.

use std::cmp::Reverse;

use crate::backends::common::lifetimes::{ALIGNMENT, Buffer};
use crate::support::cancel;
use crate::support::seeded::Seeded;

/// Buffers that move as one, each with its distance from the lowest. They may overlap one another.
pub type Piece = Vec<(u64, Buffer)>;

/// The ticks for which one list holds the buffers.
const SPAN: u32 = 16;

/// How long the search goes on.
#[derive(Clone, Copy)]
pub enum Effort {
    Quick = 2,
    Thorough = 18,
}

/// For each unit of effort, it stops after so many packings, or once it has compared so many pairs of buffers.
const MAX_ROUNDS: usize = 300;
const MAX_COMPARISONS: usize = 1 << 20;

/// A worse packing is taken at first if it is too high by up to this share of the memory more.
const HEAT: f64 = 0.15;

/// Memory over time.
pub struct Space {
    /// For each span of ticks, the buffers that live in it, with their offsets.
    spans: Vec<Vec<(u64, Buffer)>>,
    height: u64,
    comparisons: usize,
}

fn spans_of(buffer: &Buffer) -> std::ops::RangeInclusive<usize> {
    (buffer.first / SPAN) as usize..=(buffer.last / SPAN) as usize
}

impl Space {
    pub fn new(clock: u32) -> Self {
        Self { spans: vec![Vec::new(); (clock / SPAN) as usize + 1], height: 0, comparisons: 0 }
    }

    pub fn height(&self) -> u64 {
        self.height
    }

    pub fn occupy(&mut self, offset: u64, buffer: Buffer) {
        spans_of(&buffer).for_each(|span| self.spans[span].push((offset, buffer)));
        self.height = self.height.max(offset + buffer.size());
    }

    /// The open ranges of offsets at which the piece would meet another.
    fn barred(&mut self, piece: &[(u64, Buffer)]) -> Vec<(i64, i64)> {
        let mut barred = Vec::new();
        for (distance, buffer) in piece {
            for span in spans_of(buffer) {
                self.comparisons += self.spans[span].len();
                let met = self.spans[span].iter().filter(|(_, other)| {
                    other.is_live_with(buffer)
                        && (other.first.max(buffer.first) / SPAN) as usize == span
                });
                barred.extend(met.map(|(offset, other)| {
                    let start = *offset as i64 - *distance as i64;
                    (start - buffer.size() as i64, start + other.size() as i64)
                }));
            }
        }
        barred
    }

    /// The lowest offset at which the piece meets no other.
    pub fn lowest(&mut self, piece: &[(u64, Buffer)]) -> u64 {
        let mut barred = self.barred(piece);
        barred.sort_unstable();
        barred.iter().fold(0, |at, &(low, high)| if low < at { at.max(high) } else { at }) as u64
    }

    /// Likewise the highest up to `most`, if there is one.
    fn highest(&mut self, piece: &[(u64, Buffer)], most: i64) -> Option<u64> {
        let mut barred = self.barred(piece);
        barred.sort_unstable_by_key(|&(_, high)| Reverse(high));
        let offset =
            barred.iter().fold(most, |at, &(low, high)| if at < high { at.min(low) } else { at });
        offset.try_into().ok()
    }
}

pub fn extent(piece: &[(u64, Buffer)]) -> u64 {
    piece.iter().map(|(distance, buffer)| distance + buffer.size()).max().unwrap_or(0)
}

/// A piece, and the end of the memory that it is pushed to.
#[derive(Clone, Copy)]
struct Move {
    piece: usize,
    is_up: bool,
}

#[derive(Clone)]
struct Packing {
    moves: Vec<Move>,
    offsets: Vec<u64>,
    height: u64,
    /// The moves that end above the goal, and the sum of the squares of by how much.
    too_high: Vec<usize>,
    excess: f64,
    comparisons: usize,
}

struct Packer<'a> {
    pieces: &'a [Piece],
    clock: u32,
    goal: u64,
}

impl Packer<'_> {
    fn play(&self, moves: Vec<Move>) -> Packing {
        cancel::checkpoint();
        let (mut space, mut offsets) = (Space::new(self.clock), vec![0; moves.len()]);
        let (mut too_high, mut excess) = (Vec::new(), 0.0);
        for (turn, &Move { piece: index, is_up }) in moves.iter().enumerate() {
            let (piece, extent) = (&self.pieces[index], extent(&self.pieces[index]));
            let up =
                is_up.then(|| space.highest(piece, self.goal as i64 - extent as i64)).flatten();
            let offset = up.unwrap_or_else(|| space.lowest(piece));
            piece.iter().for_each(|&(distance, buffer)| space.occupy(offset + distance, buffer));
            offsets[index] = offset;
            if offset + extent > self.goal {
                too_high.push(turn);
                excess += ((offset + extent - self.goal) as f64).powi(2);
            }
        }
        let Space { height, comparisons, .. } = space;
        Packing { moves, offsets, height, too_high, excess, comparisons }
    }

    /// The usual orders with all pieces pushed down, and the order of time with large ones at alternate ends.
    fn starts(&self) -> [Vec<Move>; 4] {
        let by = |key: fn(&Buffer) -> u64| {
            let mut order = Vec::from_iter(0..self.pieces.len());
            order.sort_by_cached_key(|&at| {
                Reverse(self.pieces[at].iter().map(|(_, it)| key(it)).max())
            });
            Vec::from_iter(order.into_iter().map(|piece| Move { piece, is_up: false }))
        };
        let by_time = by(|buffer| (u32::MAX - buffer.first).into());
        let (mut alternating, mut is_up) = (by_time.clone(), false);
        let is_small = |it: &Move| extent(&self.pieces[it.piece]) < self.goal / 16;
        alternating.sort_by_key(is_small);
        for next in &mut alternating {
            (next.is_up, is_up) = (is_up, !is_up);
        }
        let area =
            |buffer: &Buffer| buffer.size().saturating_mul((buffer.last - buffer.first + 1).into());
        [by(Buffer::size), by(area), by_time, alternating]
    }

    /// Changes the turn or the end of a piece that is too high, or of one that is in its way.
    fn varied(&self, packing: &Packing, random: &mut Seeded) -> Vec<Move> {
        let mut pick = |count: usize| random.below(count as i64) as usize;
        let (mut moves, turn) =
            (packing.moves.clone(), packing.too_high[pick(packing.too_high.len())]);
        let own = &self.pieces[moves[turn].piece];
        let own = own[pick(own.len())].1;
        let is_rival = |&other: &usize| {
            self.pieces[moves[other].piece].iter().any(|(_, it)| it.is_live_with(&own))
        };
        let rivals = Vec::from_iter((0..turn).filter(is_rival));
        let rival = rivals.get(pick(rivals.len())).copied().unwrap_or(turn);
        match pick(6) {
            0 => moves[rival].is_up ^= true,
            1 => moves[rival..=turn].rotate_left(1),
            kind => {
                let (from, to) = if kind < 4 { (turn, rival) } else { (rival, pick(rival + 1)) };
                moves[from].is_up ^= kind % 2 == 0;
                moves[to..=from].rotate_right(1);
            }
        }
        moves
    }
}

/// The offset of each piece. No packing is lower than `least`, so the search ends there.
///
/// Each piece in turn is pushed to the bottom, or up against a goal between that and the best so far. Simulated
/// annealing varies the turns and the ends.
pub fn pack(pieces: &[Piece], clock: u32, least: u64, effort: Effort) -> Vec<u64> {
    let least = pieces.iter().map(|piece| extent(piece)).fold(least, u64::max);
    let (mut packer, mut random) = (Packer { pieces, clock, goal: least }, Seeded::new(0));
    let starts = packer.starts().map(|moves| packer.play(moves));
    let mut best = starts.iter().min_by_key(|start| start.height).unwrap_or(&starts[0]).clone();
    let rounds = MAX_ROUNDS.min(MAX_COMPARISONS / best.comparisons.max(1));
    for phase in 0..if rounds == 0 { 0 } else { effort as usize } {
        let gap = best.height.saturating_sub(least);
        if gap == 0 {
            break;
        }
        packer.goal = least + (gap * (phase as u64 % 3) / 3) / ALIGNMENT * ALIGNMENT;
        let from = if phase % 2 == 0 { &best } else { &starts[phase / 2 % starts.len()] };
        let mut current = packer.play(from.moves.clone());
        for round in 0..=rounds {
            if current.height < best.height {
                best = current.clone();
            }
            if current.too_high.is_empty() {
                break;
            }
            let next = packer.play(packer.varied(&current, &mut random));
            let heat = HEAT
                * least as f64
                * (1.0 - round as f64 / rounds as f64)
                * random.fraction().powi(4);
            if next.excess.sqrt() <= current.excess.sqrt() + heat {
                current = next;
            }
        }
    }
    best.offsets
}
