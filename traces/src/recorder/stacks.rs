//! Keeps the user's frames of each distinct stack once.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::tree::{Tree, Value};
use crate::evidence::Frame;

/// Enough to tell apart the callers of a wrapper or two.
const FRAMES_KEPT: usize = 3;

#[derive(Default)]
pub(super) struct Stacks<'t> {
    /// A pickle shares its frames, so equal stacks are equal lists of values.
    by_values: FxHashMap<&'t [Value], Option<Arc<[Frame]>>>,
    distinct: FxHashSet<Arc<[Frame]>>,
}

impl<'t> Stacks<'t> {
    pub fn get(&mut self, tree: &'t Tree<'_>, frames: Value) -> Option<Arc<[Frame]>> {
        let frames = tree.list(frames);
        let stack = self.by_values.entry(frames).or_insert_with(|| {
            let stack: Arc<[Frame]> = user_frames(tree, frames).into();
            self.distinct.insert(stack.clone());
            self.distinct
                .get(&stack)
                .filter(|stack| !stack.is_empty())
                .cloned()
        });
        stack.clone()
    }
}

fn user_frames(tree: &Tree<'_>, frames: &[Value]) -> Vec<Frame> {
    let frame = |&frame: &Value| Frame {
        function: tree.text(tree.get(frame, "name")).into(),
        file: tree.text(tree.get(frame, "filename")).into(),
        line: tree
            .natural(tree.get(frame, "line"))
            .and_then(|line| line.try_into().ok())
            .unwrap_or(0),
    };
    let mut outside = frames
        .iter()
        .map(frame)
        .filter(|frame| !frame.is_framework());
    let mut kept: Vec<Frame> = outside.by_ref().take(FRAMES_KEPT).collect();
    if kept.iter().all(Frame::is_installed) {
        kept.extend(outside.find(|frame| !frame.is_installed()));
    }
    kept
}
