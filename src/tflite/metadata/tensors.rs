//! What metadata says of one input or output.

use std::fmt;

use serde::Deserialize;

use crate::ir::Fact;
use crate::options::Normalization;

/// Of a detector's output.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Boxes,
    Classes,
    Scores,
    Count,
}

impl Role {
    /// In the order of the fused operator's results.
    pub const ALL: [Self; 4] = [Self::Boxes, Self::Classes, Self::Scores, Self::Count];

    /// Readers find a detector's outputs by these names.
    pub fn tensor_name(self) -> &'static str {
        ["location", "category", "score", "number of detections"][self as usize]
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["boxes", "classes", "scores", "count"][*self as usize])
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Left,
    Top,
    Right,
    Bottom,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Units {
    /// Shares of the image's width and height.
    Ratio,
    Pixels,
}

pub struct Labels {
    pub file: String,
    /// Whether they name the output's values, as opposed to the places on its last axis.
    pub are_values: bool,
}

pub struct TensorInfo<'a> {
    pub index: usize,
    pub name: &'a str,
    pub fact: &'a Fact,
    pub description: Option<String>,
    pub image: Option<Normalization>,
    /// Whether the user gave the numbers of `image`.
    pub is_normalized: bool,
    pub labels: Option<Labels>,
    pub role: Option<Role>,
    pub has_given_role: bool,
    /// Of a box's four numbers.
    pub order: [Side; 4],
    pub units: Units,
}

impl<'a> TensorInfo<'a> {
    /// Boxes are as TensorFlow's ops give them, unless the user says otherwise.
    pub fn new(index: usize, name: &'a str, fact: &'a Fact) -> Self {
        let (order, units) = ([Side::Top, Side::Left, Side::Bottom, Side::Right], Units::Ratio);
        let (description, image, labels, role) = (None, None, None, None);
        let (is_normalized, has_given_role) = (false, false);
        Self {
            index,
            name,
            fact,
            description,
            image,
            is_normalized,
            labels,
            role,
            has_given_role,
            order,
            units,
        }
    }

    /// Where a box has its left, top, right and bottom side, if it has all of them.
    pub fn places(&self) -> Option<Vec<u32>> {
        let place = |side| Some(self.order.iter().position(|&other| other == side)? as u32);
        [Side::Left, Side::Top, Side::Right, Side::Bottom].into_iter().map(place).collect()
    }
}
