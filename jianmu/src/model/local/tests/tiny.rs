//! Models of two layers with seeded random weights, and a token for each byte.

use std::collections::HashMap;
use std::path::Path;

use candle_core::quantized::gguf_file::{self, Value as Meta};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use serde_json::json;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

/// No multiples of 32, so that nothing is rounded.
const WIDTH: usize = 24;
const INNER: usize = 40;
const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const CONTROLS: [&str; 4] = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"];

/// It knows tools, and writes them as Qwen's template does.
pub const TEMPLATE: &str = r#"{% if tools %}
<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}{% endfor %}<|im_end|>
{% endif %}
{% for turn in messages %}
<|im_start|>{{ turn.role }}
{{ turn.content.strip() }}{% for call in turn.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant"#;

fn tokens() -> Vec<String> {
    let mut bytes = Vec::from_iter(ByteLevel::alphabet());
    bytes.sort();
    bytes.into_iter().map(String::from).chain(CONTROLS.map(String::from)).collect()
}

fn head_width(family: &str) -> usize {
    if family == "qwen3" { 10 } else { WIDTH / HEADS }
}

/// Each tensor, under Hugging Face's name and GGUF's.
fn weights(family: &str) -> Vec<(String, String, Tensor)> {
    let (head, size) = (head_width(family), tokens().len());
    let mut parts = vec![
        ("input_layernorm.weight", "attn_norm.weight", vec![WIDTH]),
        ("self_attn.q_proj.weight", "attn_q.weight", vec![HEADS * head, WIDTH]),
        ("self_attn.k_proj.weight", "attn_k.weight", vec![KEY_HEADS * head, WIDTH]),
        ("self_attn.v_proj.weight", "attn_v.weight", vec![KEY_HEADS * head, WIDTH]),
        ("self_attn.o_proj.weight", "attn_output.weight", vec![WIDTH, HEADS * head]),
        ("post_attention_layernorm.weight", "ffn_norm.weight", vec![WIDTH]),
        ("mlp.gate_proj.weight", "ffn_gate.weight", vec![INNER, WIDTH]),
        ("mlp.up_proj.weight", "ffn_up.weight", vec![INNER, WIDTH]),
        ("mlp.down_proj.weight", "ffn_down.weight", vec![WIDTH, INNER]),
    ];
    parts.extend(match family {
        "qwen2" => vec![
            ("self_attn.q_proj.bias", "attn_q.bias", vec![HEADS * head]),
            ("self_attn.k_proj.bias", "attn_k.bias", vec![KEY_HEADS * head]),
            ("self_attn.v_proj.bias", "attn_v.bias", vec![KEY_HEADS * head]),
        ],
        "qwen3" => vec![
            ("self_attn.q_norm.weight", "attn_q_norm.weight", vec![head]),
            ("self_attn.k_norm.weight", "attn_k_norm.weight", vec![head]),
        ],
        _ => Vec::new(),
    });
    let layers = (0..2).flat_map(|layer| {
        parts.iter().map(move |(own, gguf, shape)| {
            (format!("model.layers.{layer}.{own}"), format!("blk.{layer}.{gguf}"), shape.clone())
        })
    });
    let ends = [
        ("model.embed_tokens.weight", "token_embd.weight", vec![size, WIDTH]),
        ("model.norm.weight", "output_norm.weight", vec![WIDTH]),
        ("lm_head.weight", "output.weight", vec![size, WIDTH]),
    ];
    let mut seed = 1_u32;
    let mut random = || {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (seed >> 8) as f32 / (1 << 23) as f32 - 1.0
    };
    let all = layers.chain(ends.map(|(own, gguf, shape)| (own.into(), gguf.into(), shape)));
    all.map(|(own, gguf, shape)| {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random()));
        (own, gguf, Tensor::from_vec(values, shape, &Device::Cpu).unwrap())
    })
    .collect()
}

pub fn write_folder(family: &str, folder: &Path) {
    let write = |name: &str, json: serde_json::Value| {
        std::fs::write(folder.join(name), format!("{json:#}")).unwrap()
    };
    write(
        "config.json",
        json!({
            "model_type": family, "num_hidden_layers": 2, "num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS,
            "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 500.0,
        }),
    );
    write(
        "tokenizer_config.json",
        json!({ "chat_template": TEMPLATE, "eos_token": { "content": "<|im_end|>" } }),
    );
    let vocabulary = HashMap::<_, _>::from_iter(tokens().into_iter().zip(0..));
    let controls = CONTROLS.map(|text| {
        json!({
            "id": vocabulary[text], "content": text, "special": text.contains('|'),
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let bytes = ByteLevel::new(false, false, true);
    write(
        "tokenizer.json",
        json!({
            "added_tokens": controls, "pre_tokenizer": bytes, "decoder": bytes,
            "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
        }),
    );
    let tensors =
        HashMap::from_iter(weights(family).into_iter().map(|(name, _, tensor)| (name, tensor)));
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors")).unwrap();
}

pub fn write_gguf(family: &str, path: &Path) {
    let text = |text: &str| Meta::String(text.into());
    let kinds = tokens()
        .into_iter()
        .map(|token| Meta::I32(if CONTROLS.contains(&&*token) { 3 } else { 1 }));
    let metadata = [
        ("general.architecture".into(), text(family)),
        (format!("{family}.block_count"), Meta::U32(2)),
        (format!("{family}.attention.head_count"), Meta::U32(HEADS as u32)),
        (format!("{family}.attention.head_count_kv"), Meta::U32(KEY_HEADS as u32)),
        (format!("{family}.context_length"), Meta::U32(2048)),
        (format!("{family}.attention.layer_norm_rms_epsilon"), Meta::F32(1e-6)),
        (format!("{family}.rope.freq_base"), Meta::F32(500.0)),
        ("tokenizer.ggml.model".into(), text("gpt2")),
        ("tokenizer.ggml.pre".into(), text(if family == "llama" { "smollm" } else { "qwen2" })),
        (
            "tokenizer.ggml.tokens".into(),
            Meta::Array(tokens().iter().map(|token| text(token)).collect()),
        ),
        ("tokenizer.ggml.token_type".into(), Meta::Array(kinds.collect())),
        ("tokenizer.ggml.merges".into(), Meta::Array(Vec::new())),
        ("tokenizer.chat_template".into(), text(TEMPLATE)),
    ];
    let tensors = Vec::from_iter(weights(family).into_iter().map(|(_, name, mut tensor)| {
        // For Llama, GGUF puts the rows that rotate together side by side.
        if family == "llama" && (name.contains("attn_q.") || name.contains("attn_k.")) {
            let halves = tensor.reshape(((), 2, head_width(family) / 2, WIDTH)).unwrap();
            tensor = halves.transpose(1, 2).unwrap().reshape(((), WIDTH)).unwrap();
        }
        (name, QTensor::quantize(&tensor, GgmlDType::F32).unwrap())
    }));
    let metadata =
        Vec::from_iter(metadata.iter().map(|(key, value): &(String, _)| (&**key, value)));
    let tensors = Vec::from_iter(tensors.iter().map(|(name, tensor)| (&**name, tensor)));
    gguf_file::write(&mut std::fs::File::create(path).unwrap(), &metadata, &tensors).unwrap();
}
