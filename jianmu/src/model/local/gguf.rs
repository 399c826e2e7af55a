//! A model in one GGUF file.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use candle_core::Device;
use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_core::quantized::{GgmlDType, QTensor};
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, digits::Digits, sequence::Sequence};

use super::bad_model;
use super::network::{Network, Shape, check_family, fastest_form};
use super::source::Parts;
use crate::model::ModelError;

pub(super) fn open(path: &Path) -> Result<Parts, ModelError> {
    let unreadable = |error: candle_core::Error| {
        bad_model(format!("cannot read `{}` as GGUF: {error}", path.display()))
    };
    let reader = || File::open(path).map(BufReader::new).map_err(candle_core::Error::from);
    let content = reader().and_then(|mut file| Content::read(&mut file)).map_err(unreadable)?;
    let text = |key: &str| content.metadata.get(key).and_then(|it| it.to_string().ok()).cloned();
    let family = text("general.architecture").unwrap_or_else(|| "unknown".into());
    check_family(&family)?;
    if text(&format!("{family}.rope.scaling.type")).is_some_and(|it| it != "none") {
        return Err(bad_model("it uses scaled positions, which is not supported"));
    }

    let words = text("tokenizer.ggml.pre").unwrap_or_else(|| "unknown".into());
    if !["smollm", "qwen2"].contains(&&*words) {
        return Err(bad_model(format!(
            "its tokenizer is `{words}`, and `smollm` and `qwen2` are supported"
        )));
    }
    let mut tokenizer = Tokenizer::from_gguf(&content).map_err(unreadable)?;
    if words == "smollm" {
        // Candle does not know this one, and would put a space before every text.
        let steps = vec![Digits::new(true).into(), ByteLevel::new(false, true, true).into()];
        tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
    }

    let get = |key: &str| {
        let value = content.metadata.get(&format!("{family}.{key}"));
        value.ok_or_else(|| candle_core::Error::Msg(format!("it has no `{family}.{key}`")))
    };
    let count = |key| get(key).and_then(Value::to_u64).map(|count| count as usize);
    let shape = || {
        Ok(Shape {
            layers: count("block_count")?,
            heads: count("attention.head_count")?,
            key_heads: count("attention.head_count_kv").or(count("attention.head_count"))?,
            context: count("context_length")?,
            epsilon: get("attention.layer_norm_rms_epsilon")?.to_f32()?,
            rope_base: get("rope.freq_base").and_then(Value::to_f32).map_or(1e4, f64::from),
            is_interleaved: family == "llama",
        })
    };
    let network = Network::load(shape().map_err(unreadable)?, &|name| {
        let read = || made_fast(content.tensor(&mut reader()?, name, &Device::Cpu)?);
        content.tensor_infos.contains_key(name).then(read).transpose().map_err(unreadable)
    })?;
    let token = |key: &str| tokenizer.id_to_token(content.metadata.get(key)?.to_u32().ok()?);
    Ok(Parts {
        network,
        template: text("tokenizer.chat_template"),
        start_token: token("tokenizer.ggml.bos_token_id"),
        end_token: token("tokenizer.ggml.eos_token_id"),
        tokenizer,
    })
}

/// Weights of 8 bits or more are treated as safetensors are. Smaller ones stay as they are.
fn made_fast(tensor: QTensor) -> candle_core::Result<QTensor> {
    use GgmlDType::{BF16, F16, F32, Q8_0};
    match (tensor.dtype(), fastest_form(tensor.shape().dims())) {
        (had @ (F32 | F16 | BF16 | Q8_0), form) if had != form => {
            QTensor::quantize(&tensor.dequantize(&Device::Cpu)?, form)
        }
        _ => Ok(tensor),
    }
}
