//! The decoder that Llama, Qwen2 and Qwen3 share, as Candle's operations.
//!
//! Candle's ready-made ones can neither cut their attention cache back to a shared prefix, nor stop in the
//! middle of a prompt.

use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::{rope, rope_i};
use rayon::prelude::*;

use super::bad_model;
use crate::model::ModelError;
use crate::model::error::excerpt;

/// Beyond it, a CPU takes hours over a prompt.
const MAX_CONTEXT: usize = 32_768;
const MAX_LAYERS: usize = 1024;

pub(super) fn check_family(family: &str) -> std::result::Result<(), ModelError> {
    match family {
        "llama" | "qwen2" | "qwen3" => Ok(()),
        _ => Err(bad_model(format!(
            "its architecture is `{}`; supported are SmolLM2 (`llama`), Qwen2.5 (`qwen2`) and Qwen3 (`qwen3`)",
            excerpt(family)
        ))),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub layers: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub context: usize,
    pub epsilon: f32,
    pub rope_base: f64,
    /// Whether rotation pairs neighbours, and not the two halves of a head.
    pub is_interleaved: bool,
}

/// Gives the tensor that GGUF calls so, if the model has it.
type Weights<'a> = &'a (dyn Fn(&str) -> Loaded<Option<QTensor>> + Sync);
type Loaded<T> = std::result::Result<T, ModelError>;

/// The 8-bit form in which Candle multiplies a tensor of this shape fastest, or else no rounding.
///
/// On x86, Candle has a fast `Q8_0` kernel only for CPUs with VNNI, and for whole tiles. It keeps a second copy of the weights for
/// that. Its other `Q8_0` kernel converts each block's scale through a function call, and is five times slower than `Q8K`.
pub(super) fn fastest_form(shape: &[usize]) -> GgmlDType {
    let &[rows, width] = shape else { return GgmlDType::F32 };
    let is_tiled = has_vnni() && rows.is_multiple_of(16);
    let wide = (cfg!(target_arch = "x86_64") && !is_tiled).then_some(GgmlDType::Q8K);
    let fits = |form: &GgmlDType| width.is_multiple_of(form.block_size());
    wide.into_iter().chain([GgmlDType::Q8_0]).find(fits).unwrap_or(GgmlDType::F32)
}

fn has_vnni() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512vnni") || is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn vector(weights: Weights, name: &str) -> Loaded<Option<Tensor>> {
    weights(name)?.map(|tensor| tensor.dequantize(&Device::Cpu)).transpose().map_err(bad_model)
}

fn required<T>(found: Option<T>, name: &str) -> Loaded<T> {
    found.ok_or_else(|| bad_model(format!("its weights have no `{name}`")))
}

fn norm(weights: Weights, name: &str) -> Loaded<Tensor> {
    required(vector(weights, &format!("{name}.weight"))?, name)
}

struct Linear {
    weight: QMatMul,
    bias: Option<Tensor>,
    outputs: usize,
}

impl Linear {
    fn find(weights: Weights, name: &str) -> Loaded<Option<Self>> {
        let Some(weight) = weights(&format!("{name}.weight"))? else { return Ok(None) };
        let (outputs, _) = weight.shape().dims2().map_err(bad_model)?;
        let weight = QMatMul::from_arc(Arc::new(weight)).map_err(bad_model)?;
        Ok(Some(Self { weight, bias: vector(weights, &format!("{name}.bias"))?, outputs }))
    }

    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let output = self.weight.forward(input)?;
        self.bias.as_ref().map_or(Ok(output.clone()), |bias| output.broadcast_add(bias))
    }
}

struct Layer {
    attention_norm: Tensor,
    /// With the norm that Qwen3 gives each head.
    query: (Linear, Option<Tensor>),
    key: (Linear, Option<Tensor>),
    value: Linear,
    output: Linear,
    mlp_norm: Tensor,
    gate: Linear,
    up: Linear,
    down: Linear,
    /// Keys and values, each of the shape `[head, position, width]`, with room to spare.
    cache: [Option<Tensor>; 2],
}

/// What all layers need to know of where the new tokens stand.
struct Positions {
    first: usize,
    cos: Tensor,
    sin: Tensor,
    mask: Option<Tensor>,
}

impl Layer {
    fn load(weights: Weights, index: usize) -> Loaded<Self> {
        let name = |part| format!("blk.{index}.{part}");
        let linear = |part| required(Linear::find(weights, &name(part))?, &name(part));
        Ok(Self {
            attention_norm: norm(weights, &name("attn_norm"))?,
            query: (linear("attn_q")?, vector(weights, &name("attn_q_norm.weight"))?),
            key: (linear("attn_k")?, vector(weights, &name("attn_k_norm.weight"))?),
            value: linear("attn_v")?,
            output: linear("attn_output")?,
            mlp_norm: norm(weights, &name("ffn_norm"))?,
            gate: linear("ffn_gate")?,
            up: linear("ffn_up")?,
            down: linear("ffn_down")?,
            cache: [None, None],
        })
    }

    fn attend(&mut self, state: &Tensor, at: &Positions, shape: &Shape) -> Result<Tensor> {
        let (input, count) = (rms_norm(state, &self.attention_norm, shape.epsilon)?, state.dim(0)?);
        let split = |linear: &Linear, heads| {
            linear.apply(&input)?.reshape((count, heads, ()))?.transpose(0, 1)?.contiguous()
        };
        let rotated = |(linear, norm): &(Linear, Option<Tensor>), heads| {
            let mut split = split(linear, heads)?.unsqueeze(0)?;
            if let Some(norm) = norm {
                split = rms_norm(&split, norm, shape.epsilon)?;
            }
            let rotate = if shape.is_interleaved { rope_i } else { rope };
            rotate(&split, &at.cos, &at.sin)?.squeeze(0)
        };
        let queries = rotated(&self.query, shape.heads)?;
        let keys = remember(&mut self.cache[0], &rotated(&self.key, shape.key_heads)?, at.first)?;
        let values = remember(&mut self.cache[1], &split(&self.value, shape.key_heads)?, at.first)?;

        // The heads that share their keys are rows of one product.
        let width = queries.dim(2)?;
        let queries = (queries / (width as f64).sqrt())?.reshape((shape.key_heads, (), width))?;
        let mut scores = queries.matmul(&keys.t()?)?;
        if let Some(mask) = &at.mask {
            scores = scores.broadcast_add(mask)?;
        }
        let mixed =
            softmax_last_dim(&scores)?.matmul(&values)?.reshape((shape.heads, count, width))?;
        state + self.output.apply(&mixed.transpose(0, 1)?.reshape((count, ()))?)?
    }

    fn transform(&self, state: &Tensor, shape: &Shape) -> Result<Tensor> {
        let input = rms_norm(state, &self.mlp_norm, shape.epsilon)?;
        state + self.down.apply(&(self.gate.apply(&input)?.silu()? * self.up.apply(&input)?)?)?
    }
}

/// Puts `new` at the position `first`, and gives all up to its end.
fn remember(cache: &mut Option<Tensor>, new: &Tensor, first: usize) -> Result<Tensor> {
    let (heads, count, width) = new.dims3()?;
    let room = match cache.clone() {
        Some(room) if room.dim(1)? >= first + count => room,
        old => {
            let room = Tensor::zeros(
                (heads, (first + count).next_multiple_of(512), width),
                DType::F32,
                &Device::Cpu,
            )?;
            old.map_or(Ok(()), |old| room.slice_set(&old, 1, 0))?;
            cache.insert(room).clone()
        }
    };
    room.slice_set(new, 1, first)?;
    room.narrow(1, 0, first + count)
}

pub(super) struct Network {
    shape: Shape,
    head_width: usize,
    embedding: Linear,
    layers: Vec<Layer>,
    norm: Tensor,
    /// Without one, the embedding serves.
    output: Option<Linear>,
}

impl Network {
    pub fn load(shape: Shape, weights: Weights) -> Loaded<Self> {
        let Shape { layers, heads, key_heads, .. } = shape;
        if !(1..=MAX_LAYERS).contains(&layers)
            || heads == 0
            || heads.checked_rem(key_heads) != Some(0)
        {
            return Err(bad_model(format!(
                "it cannot have {layers} layers of {heads} heads that share {key_heads} keys"
            )));
        }
        let layers = (0..layers).into_par_iter().map(|index| Layer::load(weights, index));
        let layers: Vec<_> = layers.collect::<Loaded<_>>()?;
        Ok(Self {
            head_width: layers[0].query.0.outputs / heads,
            embedding: required(Linear::find(weights, "token_embd")?, "token_embd")?,
            norm: norm(weights, "output_norm")?,
            output: Linear::find(weights, "output")?,
            layers,
            shape,
        })
    }

    pub fn context(&self) -> usize {
        self.shape.context.min(MAX_CONTEXT)
    }

    /// Reads `tokens`, which follow the `first` that it has read, and scores each token as the next. Whatever
    /// it had read after those is forgotten. It gives `None` as soon as that is no longer wanted.
    pub fn read(
        &mut self,
        tokens: &[u32],
        first: usize,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<f32>>> {
        let at = self.positions(first, tokens.len())?;
        let mut state = self.embedding.weight.embedding(&Tensor::new(tokens, &Device::Cpu)?)?;
        for layer in &mut self.layers {
            if !is_wanted() {
                return Ok(None);
            }
            state = layer.attend(&state, &at, &self.shape)?;
            state = layer.transform(&state, &self.shape)?;
        }
        let last = state.narrow(0, tokens.len().saturating_sub(1), 1)?;
        let last = rms_norm(&last, &self.norm, self.shape.epsilon)?;
        self.output
            .as_ref()
            .unwrap_or(&self.embedding)
            .apply(&last)?
            .squeeze(0)?
            .to_vec1()
            .map(Some)
    }

    fn positions(&self, first: usize, count: usize) -> Result<Positions> {
        let (pairs, end) = (self.head_width / 2, first + count);
        let angle = |position, pair| {
            position as f64 * self.shape.rope_base.powf(-(pair as f64) / pairs as f64)
        };
        let table = |wave: fn(f64) -> f64| {
            let row = |position| (0..pairs).map(move |pair| wave(angle(position, pair)) as f32);
            Tensor::from_vec((first..end).flat_map(row).collect(), (count, pairs), &Device::Cpu)
        };
        let mask = || {
            let row = |position| {
                (0..end).map(move |other| if other > position { f32::NEG_INFINITY } else { 0.0 })
            };
            let mask = Vec::from_iter((first..end).flat_map(row));
            Tensor::from_vec(
                mask.repeat(self.shape.heads / self.shape.key_heads),
                ((), end),
                &Device::Cpu,
            )
        };
        Ok(Positions {
            first,
            cos: table(f64::cos)?,
            sin: table(f64::sin)?,
            mask: (count > 1).then(mask).transpose()?,
        })
    }
}
