#include "data/parquet/reader.h"

#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <array>
#include <charconv>
#include <cmath>

namespace lockstep {
namespace {

constexpr int64_t kMostMemory = int64_t{1} << 30;
constexpr int64_t kRowsAtOnce = 64;

// Some of Arrow's calls throw, and others return a status.
[[noreturn]] void FailToRead(const std::string& cause) {
  if (cause.find("Out of memory") != std::string::npos) {
    throw Error(ErrorKind::kResourceExhausted,
                "a page of it, or a few of its rows, expand to more than 1 GiB");
  }
  throw Error(ErrorKind::kDataLoss,
              "it is damaged or truncated, or is not Parquet (" + cause + ")");
}

void Check(const arrow::Status& status) {
  if (!status.ok()) FailToRead(status.ToString());
}

template <typename T>
T Checked(arrow::Result<T> result) {
  Check(result.status());
  return std::move(result).ValueUnsafe();
}

// With the digits that a CSV file would have. A data frame's NaN is a missing value.
template <typename Float>
Json FromFloat(Float value) {
  if (!std::isfinite(value)) return {};
  std::array<char, 32> digits{};
  double wide = 0;
  std::from_chars(digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr, wide);
  return wide;
}

class Converter {
 public:
  Json ValueAt(const arrow::Array& array, int64_t i) {
    using arrow::Type;
    ++bytes_;
    if (array.IsNull(i)) return {};
    switch (array.type_id()) {
      case Type::BOOL:
        return As<arrow::BooleanArray>(array).Value(i);
      case Type::INT8:
        return As<arrow::Int8Array>(array).Value(i);
      case Type::INT16:
        return As<arrow::Int16Array>(array).Value(i);
      case Type::INT32:
        return As<arrow::Int32Array>(array).Value(i);
      case Type::INT64:
        return As<arrow::Int64Array>(array).Value(i);
      case Type::UINT8:
        return As<arrow::UInt8Array>(array).Value(i);
      case Type::UINT16:
        return As<arrow::UInt16Array>(array).Value(i);
      case Type::UINT32:
        return As<arrow::UInt32Array>(array).Value(i);
      case Type::FLOAT:
        return FromFloat(As<arrow::FloatArray>(array).Value(i));
      case Type::DOUBLE:
        return FromFloat(As<arrow::DoubleArray>(array).Value(i));
      case Type::STRING:
      case Type::BINARY:
        return Text(As<arrow::BinaryArray>(array).GetView(i));
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
        return Text(As<arrow::LargeBinaryArray>(array).GetView(i));
      case Type::LIST:
      case Type::MAP:
        return Items(*As<arrow::ListArray>(array).value_slice(i));
      case Type::LARGE_LIST:
        return Items(*As<arrow::LargeListArray>(array).value_slice(i));
      case Type::FIXED_SIZE_LIST:
        return Items(*As<arrow::FixedSizeListArray>(array).value_slice(i));
      case Type::STRUCT:
        return Members(array.type()->fields(), As<arrow::StructArray>(array).fields(), i);
      case Type::DICTIONARY: {
        const auto& coded = As<arrow::DictionaryArray>(array);
        return ValueAt(*coded.dictionary(), coded.GetValueIndex(i));
      }
      default:  // Dates, decimals and the like.
        return Text(Checked(array.GetScalar(i))->ToString());
    }
  }

  Json::Object Members(const arrow::FieldVector& fields, const arrow::ArrayVector& arrays,
                       int64_t i) {
    Json::Object members;
    for (size_t at = 0; at < fields.size(); ++at)
      members.emplace_back(fields[at]->name(), ValueAt(*arrays[at], i));
    return members;
  }

  // Of the values since the last call.
  int64_t TakeBytes() { return std::exchange(bytes_, 0); }

 private:
  template <typename Typed>
  static const Typed& As(const arrow::Array& array) {
    return static_cast<const Typed&>(array);
  }

  Json Text(std::string_view text) {
    bytes_ += std::ssize(text);
    return text;
  }

  Json Items(const arrow::Array& array) {
    if (bytes_ + array.length() * int64_t{sizeof(Json)} > kMostMemory) FailToRead("Out of memory");
    Json::Array items;
    for (int64_t i = 0; i < array.length(); ++i) items.push_back(ValueAt(array, i));
    return items;
  }

  int64_t bytes_ = 0;
};

// A page at a time, and not a whole column.
std::unique_ptr<parquet::arrow::FileReader> Open(const std::string& path, arrow::MemoryPool* pool) {
  parquet::ReaderProperties pages(pool);
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches(/*use_threads=*/false);
  batches.set_pre_buffer(false);
  batches.set_batch_size(kRowsAtOnce);
  parquet::arrow::FileReaderBuilder builder;
  Check(builder.Open(Checked(arrow::io::ReadableFile::Open(path, pool)), pages));
  return Checked(builder.memory_pool(pool)->properties(batches)->Build());
}

}  // namespace

void LockstepReadParquet(const std::string& path, const ParquetListener& listener) try {
  arrow::ProxyMemoryPool own(arrow::system_memory_pool());
  arrow::CappedMemoryPool pool(&own, kMostMemory);
  const std::unique_ptr<parquet::arrow::FileReader> file = Open(path, &pool);
  std::shared_ptr<arrow::Schema> schema;
  Check(file->GetSchema(&schema));
  listener.begin(schema->metadata() ? schema->metadata()->Get("huggingface").ValueOr("") : "");
  const std::unique_ptr<arrow::RecordBatchReader> batches = Checked(file->GetRecordBatchReader());
  Converter converter;
  int64_t rows = 0;
  while (const std::shared_ptr<arrow::RecordBatch> batch = Checked(batches->Next())) {
    for (const auto& column : batch->columns()) Check(column->ValidateFull());
    for (int64_t i = 0; i < batch->num_rows(); ++i, ++rows) {
      Json::Object row = converter.Members(schema->fields(), batch->columns(), i);
      listener.row(std::move(row), 1 + converter.TakeBytes());
    }
  }
  if (rows != file->parquet_reader()->metadata()->num_rows()) FailToRead("rows are missing");
} catch (const parquet::ParquetException& error) {
  FailToRead(error.what());
}

}  // namespace lockstep
