//! The three spellings of an annotation: `_implements` as a string, `_implements` as a name with
//! attributes, and `api_implements`. Any name may come in any of them.

use std::borrow::Cow;

use crate::ir::source::{Attr, Attrs, Function};

pub struct Annotation<'a> {
    /// As the model spells it, tokens included.
    pub text: Cow<'a, str>,
    /// The annotation's own attributes. Those of a string stand beside it, on the function.
    pub attrs: &'a Attrs,
}

impl<'a> Annotation<'a> {
    pub fn of(function: &'a Function) -> Option<Self> {
        let read = |key| match function.attrs.raw(key)? {
            Attr::Bytes(text) => {
                Some(Self { text: String::from_utf8_lossy(text), attrs: &function.attrs })
            }
            Attr::Func(name, attrs) => Some(Self { text: Cow::Borrowed(name), attrs }),
            _ => None,
        };
        read("_implements").or_else(|| read("api_implements"))
    }

    pub fn name(&self) -> &str {
        self.text.split(',').next().unwrap_or_default().trim()
    }

    /// The words that follow the name, each after a comma.
    pub fn tokens(&self) -> impl Iterator<Item = &str> {
        self.text.split(',').skip(1).map(str::trim)
    }
}

/// The attributes that can be a kernel's options. TensorFlow's own start with `_`, and a zero byte
/// would end a key early.
pub fn public(attrs: &Attrs) -> impl Iterator<Item = (&str, &Attr)> {
    let named = attrs.iter().map(|(name, attr)| (&**name, attr));
    named.filter(|(name, _)| !name.starts_with('_') && !name.contains('\0'))
}
