//! Sizes of memory, as users write them.

use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error};

use crate::backends::RamBudget;

/// Bytes, as in `131072`, `128K` or `1.5M`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let factor = match unit {
            "" | "b" => Some(1),
            "k" | "kb" | "kib" => Some(1 << 10),
            "m" | "mb" | "mib" => Some(1 << 20),
            _ => None,
        };
        let bytes =
            number.trim_end().parse::<f64>().ok().zip(factor).map(|(n, by)| n * f64::from(by));
        let bytes = bytes.filter(|bytes| (1.0..1e18).contains(bytes));
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or(format!("`{text}` is not a size such as 65536, 128K or 1M"))
    }
}

impl FromStr for RamBudget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().eq_ignore_ascii_case("least") {
            true => Ok(Self::Least),
            false => text.parse().map(|Size(bytes)| Self::Bytes(bytes)),
        }
    }
}

impl From<u64> for RamBudget {
    fn from(bytes: u64) -> Self {
        Self::Bytes(bytes)
    }
}

/// Python gives a number as text too.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| text.parse().map_err(D::Error::custom)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_usual_spellings() {
        let sizes = ["65536", "64K", " 64 kB", "64KiB", "0.0625M"].map(str::parse);
        assert_eq!(sizes, [const { Ok(Size(65536)) }; 5]);
        assert_eq!("Least".parse(), Ok(RamBudget::Least));
        for text in ["", "K", "-1", "0", "64G", "nan", "1e99", "64,000"] {
            assert!(text.parse::<RamBudget>().is_err(), "{text}");
        }
    }
}
