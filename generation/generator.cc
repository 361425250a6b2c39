#include "generation/generator.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/memory/buffer.h"
#include "core/threads.h"
#include "distributed/host.h"
#include "generation/settings.h"
#include "ops/core/storage.h"

namespace lockstep {
namespace {

// Of prompts, in one step. More would be no faster, and would hold up the rows that are writing.
constexpr int64_t kPromptTokensAtOnce = 512;

// With what keeps them. A large vocabulary's logits are too many to copy for each token.
std::pair<std::span<float>, std::shared_ptr<const void>> OnHost(const Tensor& logits) {
  if (logits.device() == Device::kCpu && logits.dtype() == DType::kF32) {
    const kernels::Array array = ArrayOf(logits);
    return {std::span(array.as<float>(), array.size()), logits.impl().storage};
  }
  const auto copy = std::make_shared<std::vector<float>>(logits.ToFloats());
  return {*copy, copy};
}

}  // namespace

int64_t Generator::Capacity::MostBytes() const {
  static const int64_t half_of_memory = sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE);
  return cache_bytes > 0 ? cache_bytes : half_of_memory;
}

Generator::Generator(Model model, const Capacity& capacity)
    : model_(std::move(model)),
      capacity_(capacity),
      steps_(model_.pages ? WithPagedCache(model_.step, *model_.pages, capacity.MostBytes())
                          : WithCopiedCache(model_.step, model_.copied_bytes_per_token)),
      // What a copied cache has read before can change a GPU's bits.
      most_kept_(capacity.converses ? 1 : (model_.pages ? capacity.batch : 0)) {}

Generator::Ids Generator::ConfiguredIds(const char* key) const {
  return lockstep::ConfiguredIds(model_.config, model_.generation_config, key,
                                 model_.limits.vocabulary);
}

bool Generator::Ends(int32_t token) const {
  return std::ranges::count(ConfiguredIds("eos_token_id"), token) != 0;
}

double Generator::BytesFor(int64_t beams, const Beam& beam, int64_t more_tokens) const {
  const int64_t length = std::min(beam.row_length() + more_tokens, model_.limits.positions);
  return static_cast<double>(beams) * steps_->BytesFor(length) +
         steps_->BytesFor(std::ssize(beam.cache.source));
}

void Generator::RequireRoom(int64_t beams, const Beam& beam, int64_t more_tokens) const {
  const double bytes = BytesFor(beams, beam, more_tokens);
  Require(bytes <= static_cast<double>(capacity_.MostBytes()), ErrorKind::kResourceExhausted,
          "the cache is too small: at ",
          beam.row_length() + more_tokens + std::ssize(beam.cache.source),
          " tokens, this request alone needs ", bytes / 0x1p20, " MiB, and ",
          capacity_.cache_bytes > 0 ? "cache_bytes is " : "half of the machine's memory is ",
          static_cast<double>(capacity_.MostBytes()) / 0x1p20, " MiB; ask for a shorter text",
          beams > 1 ? " or fewer beams" : "");
}

std::shared_ptr<Search> Generator::Prepare(Request request) const {
  CheckOptions(request.options);
  model_.limits.CheckTokens(request.prompt);
  Beam start{.tokens = std::move(request.prompt)};
  if (model_.has_encoder) {
    start.cache.source = std::exchange(start.tokens, ConfiguredIds("decoder_start_token_id"));
    Require(start.tokens.size() == 1, "the model has no decoder_start_token_id in its vocabulary");
    Require(!start.cache.source.empty(), "the prompt is empty");
  }
  if (start.tokens.empty()) start.tokens = ConfiguredIds("bos_token_id");
  Require(!start.tokens.empty(), "the prompt is empty, and the model has no token to begin with");
  Require(start.row_length() <= model_.limits.positions, "the prompt has ", start.row_length(),
          " tokens, and the model takes at most ", model_.limits.positions);
  Ids ends = ConfiguredIds("eos_token_id");
  for (const int32_t end : request.more_ends) {
    if (std::ranges::count(ends, end) == 0) ends.push_back(end);
  }
  // They may hold what belongs to the caller's thread.
  request.options.on_text = nullptr;
  request.options.on_token = nullptr;
  auto search = std::make_shared<Search>(std::move(start), std::move(request.options),
                                         std::move(ends), model_.tokenizer);
  RequireRoom(search->options().num_beams, search->beams()[0],
              capacity_.cache_bytes > 0 ? search->most_tokens() - 1 : 0);
  return search;
}

// A search sets aside all the cache that it may need, so none ever fails for another's sake.
void Generator::Admit() {
  const auto limit = static_cast<double>(capacity_.MostBytes());
  double used = 0;
  for (const Running& one : running_) used += one.bytes;
  std::erase_if(waiting_, [](const auto& search) { return search->done(); });
  for (; !waiting_.empty() && std::ssize(running_) < capacity_.batch; waiting_.pop_front()) {
    Search& search = *waiting_.front();
    Beam& start = search.beams()[0];
    const double bytes =
        std::min(limit, BytesFor(search.options().num_beams, start, search.most_tokens() - 1));
    if (used + bytes > limit) break;
    used += bytes;
    ReuseKeptRow(start);
    running_.push_back({waiting_.front(), bytes});
  }
  for (int64_t count = 0; KeptRow& row : kept_) {
    used += steps_->BytesFor(row.cache.length);
    if (++count > most_kept_ || used > limit) row.tokens.clear();
  }
  kept_.remove_if([](const KeptRow& row) { return row.tokens.empty(); });
}

void Generator::ReuseKeptRow(Beam& beam) {
  auto best = kept_.end();
  int64_t length = 0;
  // The last token is read in any case, for its logits.
  const std::span prompt(beam.tokens.begin(), beam.tokens.end() - 1);
  for (auto row = kept_.begin(); row != kept_.end(); ++row) {
    const int64_t shared = std::ranges::mismatch(row->tokens, prompt).in1 - row->tokens.begin();
    if (const int64_t usable = steps_->Reusable(row->cache, shared, beam.row_length());
        usable > length) {
      best = row;
      length = usable;
    }
  }
  if (length == 0) return;
  beam.cache = best->cache;
  beam.cache.Shorten(length);
  if (length == best->cache.length) kept_.erase(best);
}

void Generator::Retire() {
  std::erase_if(running_, [&](const Running& one) {
    Search& search = *one.search;
    if (!search.done()) return false;
    if (!model_.has_encoder && !search.failure() && !search.beams().empty()) {
      Beam& beam = search.beams()[0];
      const auto begin = beam.tokens.begin() + beam.first;
      kept_.push_front({Ids(begin, begin + beam.cache.length), std::move(beam.cache)});
    }
    search.beams().clear();  // Here, since only this thread may free pages.
    return true;
  });
}

std::vector<Generator::Reader> Generator::NextPieces() {
  std::vector<Reader> readers;
  int64_t budget = steps_->batches() ? kPromptTokensAtOnce : INT64_MAX;
  const int64_t positions = model_.limits.positions;
  for (const Running& one : running_) {
    for (Beam& beam : one.search->beams()) {
      if (!beam.logits.empty()) continue;
      if (beam.row_length() > positions) {
        // Cached keys depend on their positions, so the cache restarts, with room to grow.
        beam.first = std::ssize(beam.tokens) - CeilDiv(positions * 3, 4);
        beam.cache.Shorten(0);
      }
      int64_t count = beam.row_length() - beam.cache.length;
      if (count > 1) {
        count = std::min(count, budget);
        budget -= count;
      }
      if (count == 0) continue;
      const auto tokens = std::span(beam.tokens).subspan(beam.first + beam.cache.length, count);
      readers.push_back({one.search.get(), &beam, {&beam.cache, tokens, beam.row_length()}});
    }
  }
  return readers;
}

void Generator::Read(std::span<const Reader> readers) {
  if (readers.empty()) return;
  std::vector<Piece> pieces;
  std::vector<Beam*> ending;
  for (const Reader& reader : readers) {
    pieces.push_back(reader.piece);
    if (reader.piece.ends_row()) ending.push_back(reader.beam);
  }
  try {
    const StepKind kind = pieces[0].cache->length == 0 ? StepKind::kFirst : StepKind::kLater;
    MeetOtherRanks(kind);
    const auto [logits, owner] = OnHost(steps_->Step(pieces));
    if (model_.sharded && kind == StepKind::kFirst) spare_ = *pieces[0].cache;
    const int64_t width = std::ssize(logits) / std::max<int64_t>(1, std::ssize(ending));
    Require(ending.empty() || width > 0, "the model gives no logits");
    for (int64_t row = 0; Beam* beam : ending) {
      beam->logits = logits.subspan(row++ * width, width);
      beam->logits_owner = owner;
    }
  } catch (...) {
    for (const Reader& reader : readers) reader.search->Stop(std::current_exception());
  }
}

void Generator::MeetOtherRanks(StepKind own) {
  while (model_.sharded) {
    std::array<int64_t, 2> ranks = {own == StepKind::kFirst, own == StepKind::kLater};
    distributed::SumOverRanks(ranks, "generating", distributed::Axis::kData);
    const auto due = static_cast<StepKind>(ranks[0] > 0 ? 0 : (ranks[1] > 0 ? 1 : 2));
    if (due == own) return;
    const Ids token = {0};
    RowCache cache =
        due == StepKind::kFirst ? RowCache{.source = model_.has_encoder ? token : Ids()} : spare_;
    const Piece piece{&cache, token, cache.length + 1};
    steps_->Step({&piece, 1});
    if (due == StepKind::kFirst) spare_ = cache;
  }
}

void Generator::Advance(Search& search) const {
  const auto is_reading = [](const Beam& beam) { return beam.logits.empty(); };
  if (search.done() || std::ranges::any_of(search.beams(), is_reading)) return;
  try {
    search.Advance();
    if (!search.done()) RequireRoom(search.options().num_beams, search.beams()[0], 0);
  } catch (...) {
    search.Stop(std::current_exception());
  }
}

void Generator::Step() {
  Retire();  // Those that were stopped from outside.
  Admit();
  std::vector<Reader> together;
  for (const Reader& reader : NextPieces()) {
    if (steps_->batches() && (!model_.has_encoder || reader.beam->cache.length > 0)) {
      together.push_back(reader);
    } else if (!reader.search->done()) {
      Read({&reader, 1});
    }
  }
  Read(together);
  // Beam search frees pages, which only this thread may do.
  ParallelTasks(std::ssize(running_), [&](int64_t i) {
    if (running_[i].search->options().num_beams == 1) Advance(*running_[i].search);
  });
  for (const Running& one : running_) {
    if (one.search->options().num_beams > 1) Advance(*one.search);
  }
  Retire();
}

std::vector<std::shared_ptr<const Search>> Generator::Run(std::vector<Request> requests) {
  std::vector<std::shared_ptr<Search>> searches;
  try {
    for (Request& request : requests) searches.push_back(Prepare(std::move(request)));
  } catch (const RefusedPrompt& refused) {
    throw RefusedPrompt(refused.what(), std::ssize(searches));
  }
  for (const auto& search : searches) Add(search);
  while (!idle()) {
    Step();
    const auto failed = std::ranges::find_if(
        searches, [](const auto& search) { return search->failure() != nullptr; });
    if (failed == searches.end()) continue;
    running_.clear();
    waiting_.clear();
    std::rethrow_exception((*failed)->failure());
  }
  MeetOtherRanks(StepKind::kNone);
  return {searches.begin(), searches.end()};
}

}  // namespace lockstep
