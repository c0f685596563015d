//! The three spellings of an annotation: `_implements` as a string, `_implements` as a name with
//! attributes, and `api_implements`. Any name may come in any of them.

use std::borrow::Cow;

use crate::ir::source::{Attr, Attrs, COMPOSITE, Function};

pub struct Annotation<'a> {
    /// As the model spells it, tokens included.
    pub text: Cow<'a, str>,
    /// The annotation's own attributes. Those of a string stand beside it, on the function.
    pub attrs: &'a Attrs,
    pub is_composite: bool,
}

impl<'a> Annotation<'a> {
    pub fn of(function: &'a Function) -> Option<Self> {
        // A gradient function inherits the annotation of the one that it differentiates.
        if function.attrs.raw("forward_function_name").is_some() {
            return None;
        }
        let is_composite = function.attrs.raw(COMPOSITE).is_some();
        let read = |key| match function.attrs.raw(key)? {
            Attr::Bytes(text) => Some(Self {
                text: String::from_utf8_lossy(text),
                attrs: &function.attrs,
                is_composite,
            }),
            Attr::Func(name, attrs) => {
                Some(Self { text: Cow::Borrowed(name), attrs, is_composite })
            }
            _ => None,
        };
        read("_implements").or_else(|| read("api_implements"))
    }

    pub fn name(&self) -> &str {
        self.text.split(',').next().unwrap_or_default().trim()
    }

    /// The names of fusions that it may stand for. A composite's name must have a namespace and cannot have a
    /// colon, so `my.embedding_matmul` and `addons.DenseImageWarp` count.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        let name = self.name();
        let others = [name.replace('.', ":"), name.rsplit('.').next().unwrap_or(name).to_owned()];
        [name.to_owned()].into_iter().chain(others.into_iter().filter(|_| self.is_composite))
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
