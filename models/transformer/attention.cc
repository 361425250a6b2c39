#include "models/transformer/attention.h"

namespace lockstep::models {
namespace {

std::vector<nn::Linear> InputProjections(const LayerMaker& maker) {
  const TransformerSpec& spec = maker.spec();
  const auto project = [&](Layer layer, int64_t heads, int64_t sections) {
    return maker.ColumnParallel(layer, spec.width, sections * heads * spec.head_width, heads,
                                sections);
  };
  if (maker.Has(Layer::kQueryKeyValue)) return {project(Layer::kQueryKeyValue, spec.heads, 3)};
  // All query heads read a lone key head, so every tensor rank holds it whole.
  const auto like_key = [&](Layer layer) {
    return spec.key_heads == 1 ? maker.Dense(layer, spec.width, spec.head_width)
                               : project(layer, spec.key_heads, 1);
  };
  return {project(Layer::kQuery, spec.heads, 1), like_key(Layer::kKey), like_key(Layer::kValue)};
}

// [batch, length, heads * width] as [batch, length, heads, width]. Under tensor parallelism the
// count of heads is this rank's, so it comes from the shape.
Tensor SplitHeads(const Tensor& x, int64_t width) {
  return Reshape(x, {x.dim(0), x.dim(1), x.dim(2).value() / width, width});
}

Tensor JoinHeads(const Tensor& x) { return Reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }

}  // namespace

MultiHeadAttention::MultiHeadAttention(const LayerMaker& maker, int64_t block)
    : Module(maker.Has(Layer::kAttention) ? maker.PlaceOf(Layer::kAttention) : maker.place()),
      block_(block),
      head_width_(maker.spec().head_width),
      scale_(maker.spec().attention_scale),
      dropout_(maker.spec().attention_dropout),
      inputs_(InputProjections(maker)),
      query_norm_(maker.Norm(Layer::kQueryNorm)),
      key_norm_(maker.Norm(Layer::kKeyNorm)),
      output_(maker.RowParallel(Layer::kOutput, maker.spec().heads * head_width_,
                                maker.spec().width, maker.spec().heads)) {
  if (maker.spec().scale_by_inverse_layer) scale_.value() /= static_cast<double>(block + 1);
}

std::string MultiHeadAttention::CacheName(Projection projection) const {
  if (!is_fused()) return inputs_[projection].path();
  return path() + (projection == kKey ? ".key" : ".value");
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const AttentionContext& context,
                                      KvCache& cache) const {
  const ModuleScope scope = Enter();
  Tensors fused;
  if (is_fused()) {
    const Tensor joint = SplitHeads(inputs_[0](x), head_width_);
    fused = Split(joint, 2, Shape(3, joint.dim(2).value() / 3));
  }
  const auto project = [&](Projection projection, const Tensor& from) {
    Tensor heads =
        is_fused() ? fused[projection] : SplitHeads(inputs_[projection](from), head_width_);
    if (projection == kValue) return heads;
    heads = (projection == kQuery ? query_norm_ : key_norm_)(heads);
    return context.rotation ? (*context.rotation)(heads) : heads;
  };
  const auto cached = [&](Projection projection) {
    const UnpaddedScope rows(context.key_rows);  // An adapter has dropout.
    if (!context.source.defined())
      return cache.Extend(CacheName(projection), project(projection, x));
    return cache.Keep(CacheName(projection), [&] { return project(projection, context.source); });
  };
  const Tensor query = project(kQuery, x);
  AttentionOptions options = context.options;
  options.scale = scale_;
  options.dropout = training() ? dropout_ : 0;
  if (cache.is_paged()) {
    const bool is_cross = context.source.defined();
    const auto fresh = [&](Projection projection) {
      if (!is_cross) return project(projection, x);
      return cache.reads_source() ? project(projection, context.source) : Tensor();
    };
    const Tensor key = fresh(kKey);
    return output_(JoinHeads(
        CachedAttention(query, key, fresh(kValue), options, cache.Rows(is_cross), block_)));
  }
  const Tensor key = cached(kKey);
  const Tensor value = cached(kValue);
  return output_(JoinHeads(
      context.query_rows
          ? UnpaddedAttention(query, key, value, options, context.query_rows, context.key_rows)
          : Attention(query, key, value, options)));
}

}  // namespace lockstep::models
