pub mod muting;
pub mod pairing;
pub mod request_matcher;
pub mod sample_profile;
pub mod triggers;
