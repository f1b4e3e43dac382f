//! The language and the library, as far as they can be tested without the checker.

mod library;
