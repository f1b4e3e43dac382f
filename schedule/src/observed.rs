//! Schedules made of what a real job was seen to do. They have no buffers and no algorithms.

use crate::build::{Tables, assemble};
use crate::group::GroupOrigin;
use crate::{
    Action, Case, Collective, CollectiveOp, Group, Layout, LayoutError, Members, Op, Program, Rank,
    Schedule, ScheduledCall, Site, Slice, SliceId, Spec,
};

/// One step of a rank in a trace. It becomes one operation. A `group` is an index into the groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Observed {
    /// Posts the rank's next call on a group that it is in; `Custom` if it is not known which.
    Call { group: u32, collective: Collective },
    /// Posts a send to a global rank.
    Send { group: u32, peer: Rank },
    /// Posts a receive from a global rank.
    Recv { group: u32, peer: Rank },
    /// Waits for the `count` requests from step `first` on.
    Wait { first: u32, count: u32 },
    /// The rank was seen to get no further, whatever the others do.
    Halt,
}

impl Schedule {
    /// The schedule of each rank's steps. Every rank in `groups` and every peer must have a program.
    #[doc(hidden)]
    pub fn observed(groups: &[&[Rank]], programs: &[Vec<Observed>]) -> Result<Self, LayoutError> {
        let layout = Layout::single_node(programs.len() as u64)?;
        let world = Group::new(GroupOrigin::World, Members::strided(0, 1, layout.ranks()));
        let group = |(members, index): (&&[Rank], u32)| {
            let members = members.iter().map(|rank| i64::from(rank.0));
            Group::new(GroupOrigin::Created(index), members.collect())
        };
        let groups: Vec<Group> = groups.iter().zip(0..).map(group).collect();
        let mut tables = Tables::new(&world);
        let programs = programs
            .iter()
            .map(|steps| program(steps, &groups, &mut tables))
            .collect();
        let case = Case::new(Collective::Custom, layout);
        Ok(assemble(Spec::new("trace"), case, programs, tables))
    }
}

fn program(steps: &[Observed], groups: &[Group], tables: &mut Tables) -> Program {
    let (span, mut colls) = (tables.site(Site::Nowhere), Vec::new());
    let op = |&step: &Observed| {
        let action = match step {
            Observed::Call { group, collective } => {
                colls.push(CollectiveOp::Call(ScheduledCall {
                    group: groups[group as usize].clone(),
                    collective: collective.even(),
                    root: 0,
                    input: Slice::EMPTY,
                    output: Slice::EMPTY,
                    algorithm: None,
                    average: false,
                }));
                Action::Collective(colls.len() as u32 - 1)
            }
            Observed::Send { group, peer } => Action::Send {
                comm_id: tables.communicator(&groups[group as usize]),
                peer,
                data: SliceId::EMPTY,
            },
            Observed::Recv { group, peer } => {
                let comm_id = tables.communicator(&groups[group as usize]);
                Action::plain_recv(comm_id, peer, SliceId::EMPTY)
            }
            Observed::Wait { first, count } => Action::Wait { first, count },
            Observed::Halt => Action::After(None),
        };
        Op { action, span }
    };
    Program {
        ops: steps.iter().map(op).collect(),
        colls: colls.into(),
        ..Program::default()
    }
}
