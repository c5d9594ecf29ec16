pub mod chart;
pub mod data;
