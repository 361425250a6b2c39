// Modules, layers, adapters and pretrained models.
#include "python/binding/binding.h"

namespace lockstep::python {
namespace {

using models::PretrainedModel;
using Names = std::vector<std::string>;

// Opaque to Python, since it is called for each element and from any thread.
struct Fill {
  nn::Initializer initializer;
};

// A handle on any module, with what a C++ subclass could call.
struct Subclass : nn::Module {
  explicit Subclass(const nn::Module& module) : Module(module) {}
  using Module::AddParameter;
  using Module::Child;
};

Fill FillWith(const Tensor& tensor) {
  return {[values = tensor.ToFloats()](uint64_t, int64_t element) { return values.at(element); }};
}

void BindLayers(nb::module_& module) {
  nb::class_<nn::Linear, nn::Module>(module, "Linear")
      .def("__init__",
           [](nn::Linear* self, const nn::Place& place, int64_t in, int64_t out, bool bias,
              const std::optional<Fill>& fill, bool is_output) {
             new (self) nn::Linear(place, in, out,
                                   {.bias = bias,
                                    .initializer = fill.value_or(Fill()).initializer,
                                    .is_output = is_output});
           })
      .def("__call__", &nn::Linear::operator());
  nb::class_<nn::Embedding, nn::Module>(module, "Embedding")
      .def(
          "__init__",
          [](nn::Embedding* self, const nn::Place& place, int64_t count, int64_t width,
             const Fill& fill) { new (self) nn::Embedding(place, count, width, fill.initializer); })
      .def("__call__", &nn::Embedding::operator());
  nb::class_<nn::LayerNorm, nn::Module>(module, "LayerNorm")
      .def(nb::init<const nn::Place&, int64_t, double>())
      .def("__call__", &nn::LayerNorm::operator());
  nb::class_<nn::RmsNorm, nn::Module>(module, "RmsNorm")
      .def(nb::init<const nn::Place&, int64_t, double>())
      .def("__call__", &nn::RmsNorm::operator());
  nb::class_<nn::Dropout, nn::Module>(module, "Dropout")
      .def(nb::init<const nn::Place&, double>())
      .def("__call__", &nn::Dropout::operator());
}

void BindPretrained(nb::module_& module) {
  using models::Head;
  nb::enum_<Head>(module, "Head")
      .value("causal_lm", Head::kCausalLm)
      .value("masked_lm", Head::kMaskedLm)
      .value("pretraining", Head::kPretraining)
      .value("classifier", Head::kClassifier)
      .value("seq2seq", Head::kSeq2Seq)
      .value("token_classifier", Head::kTokenClassifier)
      .value("embedding", Head::kEmbedding);
  nb::class_<PretrainedModel, nn::Module>(module, "PretrainedModel")
      .def_static("load",
                  [](const std::string& name, std::optional<Head> head, const Names& labels,
                     const std::string& tokenizer, uint64_t seed,
                     const std::optional<nn::LoraOptions>& lora, const std::string& base) {
                    return OrThrow(
                        PretrainedModel::Load(name, {head, labels, tokenizer, seed, lora, base}));
                  })
      .def("__call__", &PretrainedModel::operator())
      .def("encode", [](const PretrainedModel& self, const std::vector<TextPair>& texts,
                        int64_t max_length) { return self.Encode(TextsOf(texts), max_length); })
      .def("decode", [](const PretrainedModel& self,
                        const std::vector<int64_t>& ids) { return LenientText(self.Decode(ids)); })
      .def("special_id", [](const PretrainedModel& self,
                            const std::string& role) { return self.SpecialId(role); })
      .def("cuts",
           [](const PretrainedModel& self) {
             nb::list cuts;
             for (const nn::Cut& cut : self.Cuts())
               cuts.append(nb::make_tuple(cut.suffix, cut.axis, cut.heads, cut.sections));
             return cuts;
           })
      .def("save", [](const PretrainedModel& self, const std::string& folder) {
        OrThrow(self.Save(folder));
      });
}

}  // namespace

void BindModules(nb::module_& module) {
  nb::class_<Fill>(module, "Initializer")
      .def_static("constant", [](float value) { return Fill{nn::Constant(value)}; })
      .def_static("normal", [](double deviation) { return Fill{nn::Normal(deviation)}; })
      .def_static("uniform", [](double bound) { return Fill{nn::Uniform(bound)}; })
      .def_static("copy_of", &FillWith);
  nb::class_<nn::Place>(module, "Place").def_static("root", &nn::Root);
  nb::class_<nn::LoraOptions>(module, "LoraOptions")
      .def(nb::init<int64_t, double, double, bool, Names, Names>());
  nb::enum_<nn::Quantization>(module, "Quantization")
      .value("int8", nn::Quantization::kInt8)
      .value("nf4", nn::Quantization::kNf4);
  nb::class_<nn::Module>(module, "Module")
      .def(nb::init<const nn::Place&>())
      .def("path", &nn::Module::path)
      .def("parameters", &nn::Module::Parameters)
      .def("set_training", &nn::Module::SetTraining)
      .def("set_recompute", &nn::Module::SetRecompute)
      .def("child", [](const nn::Module& self,
                       const std::string& name) { return Subclass(self).Child(name); })
      .def("add_parameter",
           [](const nn::Module& self, const std::string& name, const Shape& shape,
              const Fill& fill) {
             return Subclass(self).AddParameter(name, shape, fill.initializer);
           })
      .def("add_lora", &nn::AddLora)
      .def("set_lora_enabled", &nn::SetLoraEnabled)
      .def("quantize", &nn::Quantize)
      .def("narrow_frozen_weights", &nn::NarrowFrozenWeights);
  BindLayers(module);
  BindPretrained(module);
  module
      .def("save_weights", [](const std::string& path,
                              const Tensors& tensors) { OrThrow(SaveWeights(path, tensors)); })
      .def("load_weights", [](const std::string& path, const Tensors& tensors) {
        OrThrow(LoadWeights(path, tensors));
      });
}

}  // namespace lockstep::python
