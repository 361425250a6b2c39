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

Tensors MultiHeadAttention::Project(const Tensor& x, bool is_cross) const {
  Tensors heads;
  for (size_t i = 0; i < (is_cross ? 1 : inputs_.size()); ++i)
    heads.push_back(SplitHeads(inputs_[i](x), head_width_));
  return is_fused() ? Split(heads[0], 2, Shape(3, heads[0].dim(2).value() / 3)) : heads;
}

Tensor MultiHeadAttention::operator()(const SublayerInput& x, const AttentionContext& context,
                                      KvCache& cache) const {
  const ModuleScope scope = Enter();
  const bool is_cross = context.source.defined();
  Tensors own = x.Project([&](const Tensor& all) { return Project(all, is_cross); });
  const auto project = [&](Projection projection) {
    Tensor heads = projection < own.size()
                       ? std::exchange(own[projection], {})
                       : SplitHeads(inputs_[projection](context.source), head_width_);
    if (projection == kValue) return heads;
    heads = (projection == kQuery ? query_norm_ : key_norm_)(heads);
    return context.rotation ? (*context.rotation)(heads) : heads;
  };
  const auto cached = [&](Projection projection) {
    const UnpaddedScope rows(context.key_rows);  // An adapter has dropout.
    if (!is_cross) return cache.Extend(CacheName(projection), project(projection));
    return cache.Keep(CacheName(projection), [&] { return project(projection); });
  };
  const Tensor query = project(kQuery);
  AttentionOptions options = context.options;
  options.scale = scale_;
  options.dropout = training() ? dropout_ : 0;
  if (cache.is_paged()) {
    const auto fresh = [&](Projection projection) {
      return !is_cross || cache.reads_source() ? project(projection) : Tensor();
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
