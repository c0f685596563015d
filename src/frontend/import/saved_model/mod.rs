//! SavedModels. TF1 and TF2 share the layout: a graph, signatures that name its tensors, and ops
//! that restore the variables and fill the tables.

mod objects;
mod restore;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use indexmap::IndexMap;

use super::bundle::Bundle;
use super::endpoints::declared;
use super::files::{self, in_file};
use super::library::Library;
use super::nodes::Nodes;
use super::proto::{
    self, AssetFileDef, CollectionDef, GraphDef, MetaGraphDef, SavedModel, SignatureDef,
    TensorInfo, TensorInfoEntry, decode,
};
use super::session::{Endpoint, Session};
use crate::frontend::cut;
use crate::ir::source::{Module, Name};
use crate::ir::{DType, Fact};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::location::Location;
use objects::Objects;

/// Listed among the signatures, but no entry point.
const INIT_OP: &str = "__saved_model_init_op";
const TRAIN_OP: &str = "__saved_model_train_op";

/// `bytes` are the binary form of the file at `path`, beside which the variables and assets lie.
pub fn parse(bytes: &Bytes, path: &Location, options: &Options) -> Result<Module> {
    let folder = &path.folder();
    let (mut module, places) = graph(bytes, folder, options).map_err(in_file(path))?;
    let nodes = module.functions.values().flat_map(|f| &f.body).flat_map(|body| &body.nodes);
    let handles = nodes.filter(|node| &*node.op == "VarHandleOp");
    let used = handles.filter_map(|node| places.get_key_value(restore::shared_name(node)?));
    let used: IndexMap<&Name, &Place> = used.collect();
    if used.is_empty() {
        return Ok(module);
    }
    let index = folder.join("variables").join("variables.index");
    let mut bundle = Bundle::open(&index)?;
    let by_object = used.values().any(|place| matches!(place, Place::Object(_)));
    let objects = if by_object { objects::in_checkpoint(&mut bundle)? } else { Vec::new() };
    for (name, place) in used {
        let value = match place {
            Place::Restored(saved) => bundle.tensor(&saved.key, &saved.slice)?,
            Place::Object(id) => {
                let key = objects::checkpoint_key(&objects, *id).map_err(in_file(&index))?;
                let Some(key) = key else { continue };
                bundle.tensor(&key, "")?
            }
        };
        module.variables.insert(name.clone(), value);
    }
    Ok(module)
}

/// How a variable is found in the checkpoint.
enum Place {
    Restored(restore::Saved),
    Object(i32),
}

fn graph(
    bytes: &Bytes,
    folder: &Location,
    options: &Options,
) -> Result<(Module, HashMap<Name, Place>)> {
    let meta = choose(decode(bytes)?, &options.tags)?;
    let graph: GraphDef = decode(&meta.graph_def)?;
    let ops = meta.meta_info_def.clone().and_then(|info| info.stripped_op_list);
    let mut library = Library::new(graph.library, ops.unwrap_or_default().op)?;
    library.declares_all_results = options.declares_all_results || cut::is_asked(options);
    let nodes = Nodes::new(&"main".into(), &graph.node, &library)?;
    let mut session = Session::new(&nodes);
    let objects = meta.object_graph_def.as_ref().map(|objects| Objects::new(objects, &nodes));
    let objects = objects.transpose()?;
    session.shares_resources = objects.is_none();
    for asset in assets(&meta)? {
        let path = files::inside(&folder.join("assets"), &asset.filename)?;
        session.add_asset(&asset.tensor_info.unwrap_or_default().name, &asset.filename, path)?;
    }

    let entries = meta.signature_def.iter().cloned();
    let mut signatures: BTreeMap<String, SignatureDef> =
        entries.map(|entry| (entry.key, entry.value.unwrap_or_default())).collect();
    signatures.remove(TRAIN_OP);
    let init_ops = init_ops(&meta, signatures.remove(INIT_OP))?;
    // If a key is wrong, all stay, so that the error about it can list them.
    if !options.signatures.is_empty()
        && options.signatures.iter().all(|key| signatures.contains_key(key))
    {
        signatures.retain(|key, _| options.signatures.contains(key));
    }
    let version = graph.versions.unwrap_or_default().producer;
    for (key, SignatureDef { inputs, outputs }) in signatures {
        let add = || {
            let call = objects.as_ref().filter(|_| outputs.is_empty());
            let call = call.map(|objects| objects.call_of(&key)).transpose()?;
            let inputs = endpoints(&nodes, inputs, version)?;
            session.add_signature(
                &key,
                inputs,
                endpoints(&nodes, outputs, version)?,
                call.as_slice(),
            )
        };
        add().map_err(|error| error.within(format_args!("signature `{key}`")))?;
    }
    let node = |name: &String| Ok(nodes.port(name)?.0);
    session.add_initializer(&init_ops.iter().map(node).collect::<Result<Vec<_>>>()?)?;

    let saved = match meta.saver_def.filter(|saver| !saver.restore_op_name.is_empty()) {
        Some(saver) => {
            let body = session.effects_of(&[node(&saver.restore_op_name)?], &"restore".into())?;
            restore::trace(body, &library)?
        }
        None => HashMap::new(),
    };
    let captures = objects.map(|objects| objects.captures(&nodes)).transpose()?;
    let captures = captures.into_iter().flatten().map(|(name, id)| (name, Place::Object(id)));
    let restored = saved.into_iter().map(|(name, saved)| (name, Place::Restored(saved)));
    Ok((session.finish()?, captures.chain(restored).collect()))
}

/// The meta graph with exactly these tags. With none given, the only one, or else that for serving.
fn choose(model: SavedModel, tags: &[String]) -> Result<MetaGraphDef> {
    let mut metas: Vec<MetaGraphDef> =
        model.meta_graphs.iter().map(decode).collect::<Result<_>>()?;
    ensure!(!metas.is_empty(), Corrupt, "it holds no meta graph, so it is not a SavedModel");
    let set = |tags: &[String]| {
        let tags: BTreeSet<&str> = tags.iter().map(String::as_str).collect();
        Vec::from_iter(tags).join(",")
    };
    let found: Vec<String> = metas
        .iter()
        .map(|meta| set(meta.meta_info_def.as_ref().map_or(&[], |info| &info.tags)))
        .collect();
    let wanted = match (tags, &found[..]) {
        ([], [only]) => only.clone(),
        ([], _) => "serve".into(),
        _ => set(tags),
    };
    let index = found.iter().position(|tags| *tags == wanted).ok_or_else(|| {
        error!(InvalidOption, "no meta graph has the tags `{wanted}`")
            .with_help(format!("pass --tags with one of `{}`", found.join("`, `")))
    })?;
    Ok(metas.swap_remove(index))
}

fn collection(meta: &MetaGraphDef, key: &str) -> Result<CollectionDef> {
    let entry = meta.collection_def.iter().rfind(|entry| entry.key == key);
    entry.map_or_else(|| Ok(CollectionDef::default()), |entry| decode(&entry.value))
}

fn assets(meta: &MetaGraphDef) -> Result<Vec<AssetFileDef>> {
    if !meta.asset_file_def.is_empty() {
        return Ok(meta.asset_file_def.clone());
    }
    let listed = collection(meta, "saved_model_assets")?.any_list.unwrap_or_default();
    listed.value.iter().map(|any| decode(&any.value)).collect()
}

/// The nodes to run after restoring, from the first of the places where TensorFlow has kept them.
fn init_ops(meta: &MetaGraphDef, signature: Option<SignatureDef>) -> Result<Vec<String>> {
    if let Some(signature) = signature {
        return Ok(by_name(signature.outputs).into_values().map(|info| info.name).collect());
    }
    for key in ["saved_model_main_op", "legacy_init_op", "table_initializer"] {
        if let Some(nodes) = collection(meta, key)?.node_list {
            return Ok(nodes.value);
        }
    }
    Ok(Vec::new())
}

fn by_name(entries: Vec<TensorInfoEntry>) -> BTreeMap<String, TensorInfo> {
    entries.into_iter().map(|entry| (entry.key, entry.value.unwrap_or_default())).collect()
}

fn endpoints(nodes: &Nodes, entries: Vec<TensorInfoEntry>, version: i32) -> Result<Vec<Endpoint>> {
    let endpoint = |(name, info): (String, TensorInfo)| {
        if info.name.is_empty() {
            let error = error!(UnsupportedUse, "`{name}` is a sparse or ragged tensor");
            return Err(error.with_help("export its components as plain tensors"));
        }
        let port = nodes.port(&info.name)?;
        // A signature that was built by hand may give only the name.
        let fact = match (&info.tensor_shape, proto::dtype(info.dtype)) {
            (_, DType::Unknown) => declared(nodes, port, version)?,
            (None, dtype) => Fact { dtype, ..declared(nodes, port, version)? },
            (Some(shape), dtype) => Fact { shape: proto::shape(shape)?, ..Fact::unranked(dtype) },
        };
        Ok(Endpoint { name, port, fact })
    };
    let mut entries = Vec::from_iter(by_name(entries));
    entries.sort_by_cached_key(|(name, _)| crate::frontend::order::counting_up(name));
    entries.into_iter().map(endpoint).collect()
}
