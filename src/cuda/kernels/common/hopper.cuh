// Thin wrappers over Hopper's barriers, clusters and tensor memory accelerator (TMA).
#pragma once

#include "cuda/kernels/common/ptx.cuh"

namespace sateen::kernels {

/// CUtensorMap. A matrix's has three axes: the contiguous one, the other, and the batch.
struct alignas(64) TensorMap {
  u64 words[16];
};

struct Box {
  int inner, outer, batch;
};

/// For an im2col map: the place of the first pixel's first tap, and the way from there to this tap.
struct PixelBox {
  int channel, left, top, image;
  u16 across, down;
};

SATEEN_INLINE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
SATEEN_INLINE u32 in_block(u32 address, u32 rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}
/// Waits for every thread of the cluster that has not ended. It orders no memory access: a release
/// here would wait for all of the thread's earlier stores.
SATEEN_INLINE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

SATEEN_INLINE void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
SATEEN_INLINE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// True in one lane of the warp.
SATEEN_INLINE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

template <int kRegisters>
SATEEN_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
SATEEN_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// An mbarrier.
struct Barrier {
  u32 address;

  SATEEN_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  SATEEN_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// A branch in place of `when` would make the assembler serialise wgmma that reads registers.
  SATEEN_INLINE void arrive_in_block(u32 rank, bool when = true) const {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::
            "r"(in_block(address, rank)),
        "r"(int{when})
        : "memory");
  }
  /// Arrives once this thread's cp.async copies are complete.
  SATEEN_INLINE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  SATEEN_INLINE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  SATEEN_INLINE void wait(u32 parity) const {
    asm volatile(
        "{.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1, 10000000;\n"
        "@!done bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Writes four floats to a block of the cluster, and counts them on that block's barrier.
SATEEN_INLINE void send_to_block(u32 rank, u32 address, const float* four, Barrier arrived) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(in_block(address, rank)),
      "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]), "r"(in_block(arrived.address, rank))
      : "memory");
}

SATEEN_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
/// Makes this thread's writes to shared memory visible to TMA and wgmma.
SATEEN_INLINE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
/// The same for its writes to global memory, and the TMA loads that its block starts after a
/// barrier.
SATEEN_INLINE void fence_global_for_tma() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

SATEEN_INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
SATEEN_INLINE void tma_load(u32 to, const TensorMap& map, Box at, Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(full.address)
      : "memory");
}
/// How L2 treats the lines of a load. Those that are read only once are the first that it gives up.
SATEEN_INLINE u64 cache_policy(bool read_once) {
  u64 first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return read_once ? first : normal;
}
SATEEN_INLINE void tma_load(u32 to, const TensorMap& map, Box at, Barrier full, u64 policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(full.address), "l"(policy)
      : "memory");
}
SATEEN_INLINE void tma_multicast(u32 to, const TensorMap& map, Box at, Barrier full, u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(full.address), "h"(blocks)
      : "memory");
}
SATEEN_INLINE void tma_load(u32 to, const TensorMap& map, PixelBox at, Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(at.channel), "r"(at.left), "r"(at.top), "r"(at.image), "r"(full.address),
      "h"(at.across), "h"(at.down)
      : "memory");
}
SATEEN_INLINE void tma_multicast(u32 to, const TensorMap& map, PixelBox at, Barrier full,
                                 u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}, %9;" ::"r"(to),
      "l"(&map), "r"(at.channel), "r"(at.left), "r"(at.top), "r"(at.image), "r"(full.address),
      "h"(at.across), "h"(at.down), "h"(blocks)
      : "memory");
}
/// Copies contiguous bytes, to the same place in each of the cluster's kBlocks blocks.
template <int kBlocks>
SATEEN_INLINE void bulk_load(u32 to, const char* from, int bytes, Barrier full) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(full.address)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], %2, [%3], %4;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(full.address), "h"(u16((1 << kBlocks) - 1))
        : "memory");
  }
}
/// Brings whole, aligned 16-byte pieces into L2.
SATEEN_INLINE void bulk_prefetch(const char* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}
SATEEN_INLINE void tma_store(const TensorMap& map, Box at, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(from)
      : "memory");
}
SATEEN_INLINE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Waits until all but the newest kPending groups have been read from shared memory.
template <int kPending>
SATEEN_INLINE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace sateen::kernels
