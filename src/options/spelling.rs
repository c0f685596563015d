//! How the command line and serde spell the values that need more than a derive.

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

/// The groups of `--help`.
#[cfg(feature = "cli")]
pub mod heading {
    pub const WRITE: &str = "What to write";
    pub const READ: &str = "What to read";
    pub const RUNTIME: &str = "For the runtime";
    pub const SMALLER: &str = "To make it smaller";
    pub const FUSION: &str = "Fusion";
    pub const APP: &str = "For the app";
}

/// The sizes of an input. `None` leaves a dimension as it is.
pub type PinnedShape = Vec<Option<i64>>;

#[cfg(feature = "cli")]
impl super::by_name::Flag for PinnedShape {
    const LONG: &str = "input-shape";
    const VALUE_NAME: &str = "NAME=SIZES";
    const HELP: &str = "Pin an input's shape, as in image=1,224,224,3; -1 or ? leaves a dimension as it is; may be repeated";
    const HEADING: &str = heading::READ;

    fn parse(text: &str) -> Result<(String, Self), String> {
        let (name, sizes) = text
            .rsplit_once('=')
            .filter(|(name, _)| !name.is_empty())
            .ok_or("expected a name and sizes, as in image=1,224,224,3")?;
        let size = |text: &str| match (text.trim(), text.trim().parse::<i32>()) {
            ("?", _) | (_, Ok(-1)) => Ok(None),
            (_, Ok(size @ 0..)) => Ok(Some(size.into())),
            _ => Err(format!("`{text}` is not -1, ? or a size up to {}", i32::MAX)),
        };
        Ok((name.into(), sizes.split_terminator(',').map(size).collect::<Result<_, _>>()?))
    }
}

/// An input's axis of time, and the frames that each call takes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct StreamAxis(pub usize, pub u64);

#[cfg(feature = "cli")]
impl super::by_name::Flag for StreamAxis {
    const LONG: &str = "stream";
    const VALUE_NAME: &str = "INPUT=AXIS,HOP";
    const HELP: &str = "Take HOP new frames on that axis in each call, and keep what earlier calls have computed; may be repeated";
    const HEADING: &str = heading::RUNTIME;

    fn parse(text: &str) -> Result<(String, Self), String> {
        let parsed = text.rsplit_once('=').and_then(|(name, numbers)| {
            let (axis, hop) = numbers.split_once(',')?;
            Some((name.into(), Self(axis.trim().parse().ok()?, hop.trim().parse().ok()?)))
        });
        parsed.ok_or("expected a name, an axis and a hop, as in audio=1,160".into())
    }
}

#[cfg(feature = "cli")]
impl super::by_name::Flag for super::WeightType {
    const LONG: &str = "weight-type";
    const VALUE_NAME: &str = "PATTERN=TYPE";
    const HELP: &str = "Store the weights of the nodes that this names, as --keep-float does, as float32, fp16, int8 or int4; may be repeated";
    const HEADING: &str = heading::SMALLER;

    fn parse(text: &str) -> Result<(String, Self), String> {
        let parsed = text.rsplit_once('=').and_then(|(pattern, name)| {
            Some((pattern.into(), clap::ValueEnum::from_str(name.trim(), true).ok()?))
        });
        parsed.ok_or("expected a pattern and float32, fp16, int8 or int4, as in embed=int8".into())
    }
}

pub fn negated<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    bool::deserialize(deserializer).map(|value| !value)
}

/// A path as the system's bytes. Serde's own form takes only those that are UTF-8.
pub fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    struct Bytes;

    impl Visitor<'_> for Bytes {
        type Value = PathBuf;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a path")
        }

        fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<PathBuf, E> {
            #[cfg(unix)]
            return Ok(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into());
            #[cfg(not(unix))]
            return str::from_utf8(bytes).map(PathBuf::from).map_err(E::custom);
        }
    }

    deserializer.deserialize_bytes(Bytes)
}

/// For a value that can be made of a path.
pub fn optional_path<'de, D: Deserializer<'de>, T: From<PathBuf>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Path(#[serde(deserialize_with = "path")] PathBuf);

    Ok(Option::deserialize(deserializer)?.map(|Path(path)| path.into()))
}

/// For a value that can be made of a path.
#[cfg(feature = "cli")]
pub fn path_parser<T: From<PathBuf> + Clone + Send + Sync + 'static>()
-> impl clap::builder::TypedValueParser<Value = T> {
    clap::builder::TypedValueParser::map(clap::builder::PathBufValueParser::new(), T::from)
}
