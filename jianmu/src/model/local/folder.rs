//! A model in Hugging Face's own layout. Its weights are rounded to 8 bits as they are read.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Tensor};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::Tokenizer;

use super::bad_model;
use super::network::{Network, Shape, check_family, fastest_form};
use super::source::{Parts, is_safe_name};
use crate::core::BoxError;
use crate::model::ModelError;

pub(super) const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TEMPLATE: &str = "chat_template.jinja";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// GGUF's names for the parts of a layer, and Hugging Face's.
const NAMES: [(&str, &str); 15] = [
    ("blk.", "model.layers."),
    ("token_embd.", "model.embed_tokens."),
    ("output_norm.", "model.norm."),
    (".attn_output.", ".self_attn.o_proj."),
    ("output.", "lm_head."),
    (".attn_norm.", ".input_layernorm."),
    (".attn_q.", ".self_attn.q_proj."),
    (".attn_k.", ".self_attn.k_proj."),
    (".attn_v.", ".self_attn.v_proj."),
    (".attn_q_norm.", ".self_attn.q_norm."),
    (".attn_k_norm.", ".self_attn.k_norm."),
    (".ffn_norm.", ".post_attention_layernorm."),
    (".ffn_gate.", ".mlp.gate_proj."),
    (".ffn_up.", ".mlp.up_proj."),
    (".ffn_down.", ".mlp.down_proj."),
];

#[derive(Deserialize)]
struct Config {
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
}

#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

/// Whether the model needs the repository's file `name`.
pub(super) fn is_needed(name: &str) -> bool {
    [CONFIG, TOKENIZER, TOKENIZER_CONFIG, TEMPLATE, INDEX].contains(&name)
        || (name.starts_with("model") && name.ends_with(".safetensors"))
}

/// Whether `folder` has every file that the model needs.
pub(super) fn is_complete(folder: &Path) -> bool {
    [CONFIG, TOKENIZER, TOKENIZER_CONFIG].iter().all(|name| folder.join(name).exists())
        && shards(folder).is_ok_and(|shards| shards.iter().all(|shard| shard.exists()))
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> ModelError {
    bad_model(format!("cannot read `{}`: {error}", path.display()))
}

fn text(path: &Path) -> Result<String, ModelError> {
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn json<T: DeserializeOwned>(path: &Path) -> Result<T, ModelError> {
    serde_json::from_str(&text(path)?).map_err(|error| unreadable(path, error))
}

/// The paths of the files that hold the weights.
fn shards(folder: &Path) -> Result<BTreeSet<PathBuf>, ModelError> {
    if !folder.join(INDEX).exists() {
        return Ok([folder.join(WEIGHTS)].into());
    }
    let Index { weight_map } = json(&folder.join(INDEX))?;
    Ok(weight_map
        .values()
        .filter(|name| is_safe_name(name))
        .map(|name| folder.join(name))
        .collect())
}

/// Reads the network's sizes from `config.json`, and refuses an architecture that is not supported.
pub(super) fn shape(folder: &Path) -> Result<Shape, ModelError> {
    let path = folder.join(CONFIG);
    let config: Value = json(&path)?;
    check_family(config["model_type"].as_str().unwrap_or("unknown"))?;
    let rope = &config["rope_parameters"];
    let is_scaled = !config["rope_scaling"].is_null()
        || rope["rope_type"].as_str().is_some_and(|it| it != "default");
    let extras = [
        ("scaled positions", is_scaled),
        ("a sliding window", config["use_sliding_window"] == true),
        ("quantized safetensors", !config["quantization_config"].is_null()),
    ];
    if let Some((extra, _)) = extras.iter().find(|(_, is_used)| *is_used) {
        return Err(bad_model(format!("it uses {extra}, which is not supported")));
    }
    let sizes = Config::deserialize(&config).map_err(|error| unreadable(&path, error))?;
    Ok(Shape {
        layers: sizes.num_hidden_layers,
        heads: sizes.num_attention_heads,
        key_heads: sizes.num_key_value_heads.unwrap_or(sizes.num_attention_heads),
        context: sizes.max_position_embeddings,
        epsilon: sizes.rms_norm_eps,
        rope_base: config["rope_theta"].as_f64().or(rope["rope_theta"].as_f64()).unwrap_or(1e4),
        is_interleaved: false,
    })
}

pub(super) fn open(folder: &Path) -> Result<Parts, ModelError> {
    let shape = shape(folder)?;
    let tokenizer = folder.join(TOKENIZER);
    let tokenizer =
        Tokenizer::from_bytes(text(&tokenizer)?).map_err(|error| unreadable(&tokenizer, error))?;
    let settings: Value = json(&folder.join(TOKENIZER_CONFIG))?;
    let setting = |name: &str| {
        settings[name].as_str().or(settings[name]["content"].as_str()).map(String::from)
    };
    let template = Some(folder.join(TEMPLATE)).filter(|path| path.exists()).map(|path| text(&path));

    let mut locations = HashMap::new();
    for shard in shards(folder)? {
        locations.extend(list_tensors(&shard).map_err(|error| unreadable(&shard, error))?);
    }
    let network = Network::load(shape, &|name| {
        let name = NAMES.iter().fold(name.to_owned(), |name, (gguf, own)| name.replace(gguf, own));
        let read = |location: &TensorLocation| {
            location.read().map_err(|error| unreadable(&location.shard, error))
        };
        locations.get(&name).map(read).transpose()
    })?;
    Ok(Parts {
        network,
        tokenizer,
        template: template.transpose()?.or_else(|| setting("chat_template")),
        start_token: setting("bos_token"),
        end_token: setting("eos_token"),
    })
}

/// Where a tensor's bytes are in a safetensors file.
struct TensorLocation {
    shard: PathBuf,
    start: u64,
    info: safetensors::tensor::TensorInfo,
}

/// Lists the tensors of one file. It reads only the header, since the whole file need not fit in memory.
fn list_tensors(shard: &Path) -> Result<Vec<(String, TensorLocation)>, BoxError> {
    let mut file = File::open(shard)?;
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let header: safetensors::tensor::Metadata =
        serde_json::from_reader(std::io::BufReader::new((&file).take(length)))
            .map_err(|error| format!("it is no safetensors file: {error}"))?;
    let start = length.saturating_add(8);
    if file.metadata()?.len() < start.saturating_add(header.data_len() as u64) {
        return Err("it is cut short".into());
    }
    let location = |info: &safetensors::tensor::TensorInfo| TensorLocation {
        shard: shard.into(),
        start,
        info: info.clone(),
    };
    Ok(header.tensors().into_iter().map(|(name, info)| (name, location(info))).collect())
}

impl TensorLocation {
    fn read(&self) -> Result<QTensor, BoxError> {
        let (from, to) = self.info.data_offsets;
        let shape = &self.info.shape;
        let mut file = File::open(&self.shard)?;
        let mut bytes = vec![0; to - from];
        file.seek(SeekFrom::Start(self.start + from as u64))?;
        file.read_exact(&mut bytes)?;
        let tensor = Tensor::from_raw_buffer(
            &bytes,
            DType::try_from(self.info.dtype)?,
            shape,
            &Device::Cpu,
        )?;
        Ok(QTensor::quantize(&tensor, fastest_form(shape))?)
    }
}
