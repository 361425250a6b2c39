// Runs many requests in one batch, which each joins when there is room and leaves when it is done.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "generation/limits.h"
#include "generation/search.h"

namespace lockstep {

struct Request {
  std::vector<int32_t> prompt;     // For an encoder-decoder model, the source.
  GenerateOptions options;         // The generator calls no callback.
  std::vector<int32_t> more_ends;  // Tokens to stop at, besides the model's own.
};

// For one thread at a time, but for the const functions.
class Generator {
 public:
  using Ids = std::vector<int32_t>;

  struct Model {
    StepFunction step;
    std::optional<PageShape> pages;  // Unset if `step` takes a copied cache.
    int64_t copied_bytes_per_token = 0;
    bool has_encoder = false;
    Json config;
    Json generation_config;
    Limits limits;
    std::optional<Tokenizer> tokenizer;
    // If the weights are sharded, a rank that has finished goes on, since the others need its
    // shards. Only Run does that.
    bool sharded = false;
  };

  struct Capacity {
    int64_t batch = 1;  // Requests that run at once.

    // A request whose whole length would not fit is refused. Zero is half of the machine's memory,
    // and such a request then runs alone, in case it ends early.
    int64_t cache_bytes = 0;

    // A paged cache keeps a batch of finished rows, for later prompts that begin alike. For one
    // conversation, either kind of cache keeps the last.
    bool converses = false;

    int64_t MostBytes() const;
  };

  Generator(Model model, const Capacity& capacity);

  // Throws if the request cannot run, even alone.
  std::shared_ptr<Search> Prepare(Request request) const;

  // Searches begin in the order in which they are added.
  void Add(std::shared_ptr<Search> search) { waiting_.push_back(std::move(search)); }
  bool idle() const { return waiting_.empty() && running_.empty(); }

  // Gives each running search its next token, or reads a part of its prompt. Once the model has no
  // more positions, it sees only the latest tokens. A failure stops the searches that it concerns.
  void Step();

  // All of that, until the requests are done. Throws the first failure.
  std::vector<std::shared_ptr<const Search>> Run(std::vector<Request> requests);

  // True for an end-of-text token.
  bool Ends(int32_t token) const;

 private:
  struct Running {
    std::shared_ptr<Search> search;
    double bytes;  // Of the cache, set aside for its whole length.
  };

  struct KeptRow {
    Ids tokens;
    RowCache cache;
  };

  struct Reader {
    Search* search;
    Beam* beam;
    Piece piece;
  };

  // Ranks with sharded weights must run the same program at the same time.
  enum class StepKind : uint8_t { kFirst, kLater, kNone };

  Ids ConfiguredIds(const char* key) const;

  double BytesFor(int64_t beams, const Beam& beam, int64_t more_tokens) const;
  void RequireRoom(int64_t beams, const Beam& beam, int64_t more_tokens) const;

  void Admit();
  void ReuseKeptRow(Beam& beam);
  void Retire();
  std::vector<Reader> NextPieces();
  void Read(std::span<const Reader> readers);
  void Advance(Search& search) const;
  void MeetOtherRanks(StepKind own);

  Model model_;
  Capacity capacity_;
  std::unique_ptr<SteppedModel> steps_;
  int64_t most_kept_;
  std::deque<std::shared_ptr<Search>> waiting_;
  std::vector<Running> running_;
  std::list<KeptRow> kept_;  // The latest first.
  RowCache spare_;           // What a sharded rank with nothing to do goes on from.
};

}  // namespace lockstep
