//! The tables that keep operations small.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::{Action, CommId, Group, Program, Shape, Site, Slice, SliceId, SpanId};

pub(crate) type Interned<T> = IndexSet<T, FxBuildHasher>;

pub(crate) struct Tables {
    pub slices: Interned<Slice>,
    pub shapes: Interned<Shape>,
    pub sites: Interned<Site>,
    pub communicators: Interned<Group>,
}

/// Where the entries of one set of tables went in another.
pub(super) struct Renumbering {
    slices: Vec<SliceId>,
    shapes: Vec<u32>,
    sites: Vec<SpanId>,
    communicators: Vec<CommId>,
}

impl Tables {
    pub fn new(world: &Group) -> Self {
        Self {
            slices: Interned::from_iter([Slice::EMPTY]),
            shapes: Interned::default(),
            sites: Interned::default(),
            communicators: Interned::from_iter([world.clone()]),
        }
    }

    pub fn slice(&mut self, slice: Slice) -> SliceId {
        match slice.is_empty() {
            true => SliceId::EMPTY,
            false => SliceId(self.slices.insert_full(slice).0 as u32),
        }
    }

    pub fn shape(&mut self, shape: Shape) -> u32 {
        self.shapes.insert_full(shape).0 as u32
    }

    pub fn site(&mut self, site: Site) -> SpanId {
        SpanId(self.sites.insert_full(site).0 as u32)
    }

    pub fn communicator(&mut self, group: &Group) -> CommId {
        let index = self
            .communicators
            .get_index_of(group)
            .unwrap_or_else(|| self.communicators.insert_full(group.clone()).0);
        CommId(index as u32)
    }

    pub(super) fn absorb(&mut self, other: &Self) -> Renumbering {
        Renumbering {
            slices: other.slices.iter().map(|&it| self.slice(it)).collect(),
            shapes: other
                .shapes
                .iter()
                .map(|it| self.shape(it.clone()))
                .collect(),
            sites: other.sites.iter().map(|&it| self.site(it)).collect(),
            communicators: other
                .communicators
                .iter()
                .map(|it| self.communicator(it))
                .collect(),
        }
    }
}

impl Renumbering {
    pub fn apply(&self, program: &mut Program) {
        for shape in &mut program.scratch {
            *shape = self.shapes[*shape as usize];
        }
        for op in &mut program.ops {
            op.span = self.sites[op.span.index()];
            op.action.map_slices(|slice| self.slices[slice.index()]);
            if let Action::Send { comm_id, .. }
            | Action::Recv { comm_id, .. }
            | Action::AwaitRoom { comm_id, .. } = &mut op.action
            {
                *comm_id = self.communicators[comm_id.index()];
            }
        }
    }
}
