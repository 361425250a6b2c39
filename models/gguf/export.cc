#include "models/gguf/export.h"

#include <algorithm>

#include "io/progress.h"
#include "models/gguf/prompts.h"
#include "models/gguf/tensors.h"
#include "models/gguf/vocabulary.h"

namespace lockstep::gguf {
namespace {

struct Quantization {
  std::string_view name;
  uint32_t file_type;  // llama.cpp's number for it.
  Format matrices;
  Format output_layer;  // It loses the most to 4 bits, so llama.cpp's own quantizer spares it too.
};

constexpr Quantization kQuantizations[] = {{"f16", 1, Format::kF16, Format::kF16},
                                           {"q8_0", 7, Format::kQ8, Format::kQ8},
                                           {"q4_0", 2, Format::kQ4, Format::kQ8}};

constexpr uint32_t kQuantizationVersion = 2;

void ChooseFormats(const Quantization& quantization, std::vector<StoredTensor>& tensors) {
  const bool tied = std::ranges::count(tensors, kOutputLayer, &StoredTensor::name) == 0;
  int64_t spared = 0;
  for (StoredTensor& tensor : tensors) {
    if (tensor.extents.size() == 1 || tensor.name == kPositionTable) continue;
    const bool is_output = tensor.name == (tied ? kTokenTable : kOutputLayer);
    tensor.format = is_output ? quantization.output_layer : quantization.matrices;
    if (tensor.format == Format::kF16 || tensor.extents.back() % kBlockLength == 0) continue;
    tensor.format = Format::kF16;
    ++spared;
  }
  if (spared == 0) return;
  Note(absl::StrCat(spared, " of the matrices stay in f16, since ", quantization.name,
                    " needs rows that are a multiple of ", kBlockLength, " long"));
}

}  // namespace

void RequireLanguageModel(const models::Family& family, std::optional<models::Head> head) {
  Require(!family.has_experts, "--format=gguf does not write experts, and this is a ", family.type,
          " model; export a Hugging Face folder, which llama.cpp's own converter reads");
  Require(family.read != nullptr && HasArchitecture(family.type),
          "--format=gguf is for the built-in decoders, and this is a ", family.type, " model");
  Require(head == models::Head::kCausalLm,
          "--format=gguf is for models that generate text, and this one has a classifier's head");
}

Contents Convert(const models::Family& family, const models::LoadedModel& loaded,
                 const Tokenizer& tokenizer, std::string_view quantize) {
  const auto* quantization = std::ranges::find(kQuantizations, quantize, &Quantization::name);
  Require(quantization != std::end(kQuantizations), "--quantize=", quantize,
          " is not for GGUF, which has f16, q8_0 and q4_0");
  const models::TransformerSpec spec = family.read(models::Config(loaded.config));
  const Architecture architecture = ArchitectureOf(family.type, spec);
  const Json description = tokenizer.Describe();
  const Splitting splitting = SplittingOf(description);
  Contents contents{{{"general.architecture", architecture.name},
                     {"general.type", "model"},
                     {"general.file_type", quantization->file_type},
                     {"general.quantization_version", kQuantizationVersion}},
                    TensorsOf(*loaded.model, spec, architecture)};
  const auto add = [&](Metadata part) {
    std::ranges::move(part, std::back_inserter(contents.metadata));
  };
  add(architecture.metadata);
  add(VocabularyOf(tokenizer, description, splitting, spec.vocabulary));
  add(PromptsOf(tokenizer, splitting, loaded, spec.vocabulary));
  ChooseFormats(*quantization, contents.tensors);
  return contents;
}

}  // namespace lockstep::gguf
