//! Finding the argument or the buffer in which each recorded address lay.

use std::fmt;
use std::ops::Range;

use zendnnl_base::Result;
use zendnnl_base::error::invalid;

use crate::argument::{Argument, Kind};
use crate::operands::Access;
use crate::tape::{Tape, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
    Buffer,
}

/// An argument or a buffer, as it was while the plan was recorded.
pub struct Slot {
    pub role: Role,
    /// Its index among those of its role.
    pub index: usize,
    pub kind: Kind,
    pub addresses: Range<usize>,
    /// The first in memory of the slots that it overlaps, directly or through others. It may be itself.
    pub leader: usize,
    /// The greatest alignment that a list inside it needs.
    pub alignment: usize,
    /// From the first step that uses it to the last.
    pub steps: Option<Range<usize>>,
    /// Whether the first operand in it covers all its bytes.
    pub is_filled_at_once: bool,
}

/// What takes the place of a [`Use`](crate::tape::Use).
#[derive(Clone, Copy)]
pub struct Link {
    /// A slot, and the offset from its start.
    pub place: Option<(usize, isize)>,
    pub len: usize,
}

/// The slots, which are the inputs, the outputs and then the buffers, and a link for each use of the tape.
pub fn link(tape: &Tape, arguments: [&[Argument<'_>]; 3]) -> Result<(Vec<Slot>, Vec<Link>)> {
    let (mut slots, mut links) = (Slots::new(arguments)?, Vec::with_capacity(tape.uses.len()));
    for one in &tape.uses {
        let place = one.target.as_ref().map(|target| {
            slots.take(one.step, target).map_err(|(expected, found)| {
                invalid(
                    format_args!("operand of step {} ({})", one.step, tape.steps[one.step].name),
                    expected,
                    found,
                )
            })
        });
        links.push(Link { place: place.transpose()?, len: one.len });
    }
    Ok((slots.all, links))
}

struct Slots {
    all: Vec<Slot>,
    /// Those that are not empty, by their addresses.
    sorted: Vec<usize>,
}

impl Slots {
    fn new(arguments: [&[Argument<'_>]; 3]) -> Result<Self> {
        let mut all: Vec<Slot> = Vec::new();
        for (role, arguments) in [Role::Input, Role::Output, Role::Buffer].into_iter().zip(arguments) {
            for (index, argument @ &Argument { kind, .. }) in arguments.iter().enumerate() {
                let addresses = argument.addresses();
                let slot = Slot {
                    role,
                    index,
                    kind,
                    addresses,
                    leader: all.len(),
                    alignment: 1,
                    steps: None,
                    is_filled_at_once: false,
                };
                if role != Role::Input && !matches!(kind, Kind::Bytes(_)) {
                    return Err(invalid(slot, "memory", kind));
                }
                all.push(slot);
            }
        }

        let mut sorted: Vec<_> = (0..all.len()).filter(|&slot| !all[slot].addresses.is_empty()).collect();
        sorted.sort_unstable_by_key(|&slot| all[slot].addresses.start);
        let (mut leader, mut end) = (0, 0);
        for &slot in &sorted {
            if all[slot].addresses.start >= end {
                leader = slot;
            } else if [slot, leader].iter().any(|&one| all[one].role == Role::Buffer) {
                let expected = "a buffer that overlaps nothing else";
                return Err(invalid(&all[slot], expected, format_args!("an overlap with {}", all[leader])));
            }
            (all[slot].leader, end) = (leader, end.max(all[slot].addresses.end));
        }
        Ok(Self { all, sorted })
    }

    /// The place of an operand of a step, or what was expected and found.
    fn take(&mut self, step: usize, target: &Target) -> Result<(usize, isize), (&'static str, String)> {
        let Some(index) = self.holder(target) else {
            return Err(match (target.handle, target.access) {
                (Some(_), _) => ("a handle that is one of the plan's inputs", "another".into()),
                (_, Access::Read) => {
                    ("memory within one of the plan's arguments or buffers", "other memory".into())
                }
                _ => ("memory within one of the plan's outputs or buffers", "other memory".into()),
            });
        };
        let slot = &mut self.all[index];
        if slot.role == Role::Buffer && slot.steps.is_none() && target.access != Access::Write {
            return Err(("a buffer that an earlier step has written", format!("{slot}, which none has")));
        }
        slot.is_filled_at_once |= slot.steps.is_none() && target.bytes >= slot.addresses.len();
        slot.steps = Some(slot.steps.as_ref().map_or(step, |steps| steps.start)..step + 1);
        slot.alignment = slot.alignment.max(target.alignment);
        Ok((index, target.start.wrapping_sub(slot.addresses.start).cast_signed()))
    }

    fn holder(&self, target: &Target) -> Option<usize> {
        let count =
            self.sorted.partition_point(|&slot| self.all[slot].addresses.start <= target.addresses.start);
        let earlier = &self.sorted[..count];
        let leader = self.all[*earlier.last()?].leader;
        earlier.iter().rev().copied().take_while(|&slot| self.all[slot].leader == leader).find(|&slot| {
            let Slot { role, kind, ref addresses, .. } = self.all[slot];
            let is_of_kind = target.handle.map_or(matches!(kind, Kind::Bytes(_)), |handle| handle == kind);
            is_of_kind
                && target.addresses.end <= addresses.end
                && (target.access == Access::Read || role != Role::Input)
        })
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Input => "input",
            Role::Output => "output",
            Role::Buffer => "buffer",
        };
        write!(f, "{role} {}", self.index)
    }
}
