//! Smaller number types: for the weights alone, or for a whole integer model.

pub mod integer;
pub mod weights;
