#!/bin/bash
# Mixtral-8x7B on two nodes of H100s, with no expert parallelism. An input for `podwright diagnose`.
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8

TP=${TP:-4}
SEQ_LEN=$((2 * 1024))

MODEL=(
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336
    --num-attention-heads 32 --group-query-attention --num-query-groups 8
    --swiglu --normalization RMSNorm --disable-bias-linear
    --position-embedding-type rope --max-position-embeddings 32768
    --attention-dropout 0 --hidden-dropout 0
    --untie-embeddings-and-output-weights
    --num-experts 8 --moe-router-topk 2
)

SPLIT="--tensor-model-parallel-size $TP --use-distributed-optimizer"
if [ "$TP" -gt 1 ]; then
    SPLIT+=" --sequence-parallel"
fi

srun torchrun --nnodes "$SLURM_NNODES" --nproc_per_node 8 pretrain_gpt.py "${MODEL[@]}" $SPLIT \
    --seq-length $SEQ_LEN --micro-batch-size 1 --global-batch-size 128 \
    --bf16 --lr 1e-4 --train-iters 100 \
    --tokenizer-type Llama2Tokenizer --tokenizer-model "$TOKENIZER" --data-path "$DATA"
