pub mod catalog;
pub mod dataset;
pub mod patterns;
pub mod stacks;
