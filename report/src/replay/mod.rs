//! The result of `replay`.

mod graph;
mod html;
mod json;
mod markdown;
mod table;
mod text;
mod words;

pub use html::render as html;
pub use json::render as json;
pub use markdown::render as markdown;
pub use text::render as text;
