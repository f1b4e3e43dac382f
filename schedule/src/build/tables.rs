//! The tables that keep operations small.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::{Action, ContextId, Group, Program, Shape, Site, Slice, SliceId, SpanId};

type Table<T> = IndexSet<T, FxBuildHasher>;

pub(crate) struct Tables {
    pub slices: Table<Slice>,
    pub shapes: Table<Shape>,
    pub sites: Table<Site>,
    pub contexts: Table<Group>,
}

/// Where the entries of one set of tables went in another.
pub(super) struct Renumbering {
    slices: Vec<SliceId>,
    shapes: Vec<u32>,
    sites: Vec<SpanId>,
    contexts: Vec<ContextId>,
}

impl Tables {
    pub fn new(world: &Group) -> Self {
        Self {
            slices: Table::from_iter([Slice::EMPTY]),
            shapes: Table::default(),
            sites: Table::default(),
            contexts: Table::from_iter([world.clone()]),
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

    pub fn context(&mut self, group: &Group) -> ContextId {
        let index = self
            .contexts
            .get_index_of(group)
            .unwrap_or_else(|| self.contexts.insert_full(group.clone()).0);
        ContextId(index as u32)
    }

    pub(super) fn absorb(&mut self, other: &Self) -> Renumbering {
        Renumbering {
            slices: other
                .slices
                .iter()
                .map(|&slice| self.slice(slice))
                .collect(),
            shapes: other
                .shapes
                .iter()
                .map(|shape| self.shape(shape.clone()))
                .collect(),
            sites: other.sites.iter().map(|&site| self.site(site)).collect(),
            contexts: other
                .contexts
                .iter()
                .map(|group| self.context(group))
                .collect(),
        }
    }
}

impl Renumbering {
    pub fn apply(&self, program: &mut Program) {
        program
            .scratch
            .iter_mut()
            .for_each(|shape| *shape = self.shapes[*shape as usize]);
        for op in &mut program.ops {
            op.span = self.sites[op.span.index()];
            op.action.map_slices(|slice| self.slices[slice.index()]);
            if let Action::Send { context, .. }
            | Action::Recv { context, .. }
            | Action::AwaitRoom { context, .. } = &mut op.action
            {
                *context = self.contexts[context.index()];
            }
        }
    }
}
