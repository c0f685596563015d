//! What every stage may use. Nothing here knows of models.

pub mod cancel;
pub mod destination;
pub mod diagnostic;
pub mod flexbuffer;
pub mod limits;
pub mod location;
pub mod schema;
pub mod scope;
pub mod seeded;
